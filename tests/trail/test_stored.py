"""Files as each format version wrote them. They are never changed, and must always open whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stallproxy.trail import capture
from tests.trail.records import record
from tests.trail.test_store import read, written

STORED = Path(__file__).with_name("stored")


def test_a_trail_of_format_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        database.executescript((STORED / "trail-1.sql").read_text())
    found = {each["model"]: each for each in read(written(tmp_path / "t.db", record()))}
    assert set(found) == {"empty-once", "m"}
    assert [each["fault"] for each in found["empty-once"]["tries"]] == ["empty", None]


def test_a_capture_of_format_1():
    stored = capture.load(STORED / "capture-1.jsonl")
    first, *reads, last = stored.events
    assert (stored.about.fault, first.status, last.how) == ("empty", 200, "clean")
    assert reads[-1].data.endswith(b"data: [DONE]\n\n")
