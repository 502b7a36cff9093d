"""Files as each format version wrote them. They are never changed, and must always open whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stallproxy.trail import capture
from tests.trail.records import record
from tests.trail.test_store import read, written

STORED = Path(__file__).with_name("stored")


def stored_trail(folder):
    with closing(sqlite3.connect(folder / "t.db")) as database:
        database.executescript((STORED / "trail-1.sql").read_text())
    return folder / "t.db"


def test_a_trail_of_format_1(tmp_path):
    (before,) = read(path := stored_trail(tmp_path))
    assert (before["model"], before["client"]) == ("empty-once", None)
    assert [each["fault"] for each in before["tries"]] == ["empty", None]
    found = {each["model"]: each for each in read(written(path, record(client="codex")))}
    assert (found["empty-once"], found["m"]["client"]) == (before, "codex")


def test_the_first_version_can_go_on_writing_to_a_trail_that_this_one_has_opened(tmp_path):
    with closing(sqlite3.connect(path := stored_trail(tmp_path), isolation_level=None)) as old:
        found = old.execute("SELECT * FROM requests")
        (row,), names = found.fetchall(), ", ".join(column[0] for column in found.description)
        written(path, record(client="codex"))
        old.execute(f"INSERT INTO requests ({names}) VALUES ({', '.join('?' * len(row))})", row)
        old.execute("INSERT INTO faults VALUES ('id', 'time', 'upstream', 'model', 'empty', 0)")
        assert old.execute("PRAGMA user_version").fetchone() == (1,)
    assert sorted(str(each["client"]) for each in read(path)) == ["None", "None", "codex"]


def test_a_capture_of_format_1():
    stored = capture.load(STORED / "capture-1.jsonl")
    first, *reads, last = stored.events
    assert (stored.about.fault, first.status, last.how) == ("empty", 200, "clean")
    assert reads[-1].data.endswith(b"data: [DONE]\n\n")
