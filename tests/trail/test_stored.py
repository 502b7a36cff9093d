"""Files as each format version wrote them. They are never changed, and must always open whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from stallproxy.trail import capture
from tests.trail.records import record, tried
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


def test_a_trail_of_format_1_is_summed_up_and_left_as_it_is(tmp_path, run):
    before = (path := stored_trail(tmp_path)).read_bytes()
    found = json.loads(run("report", f"--trail={path}", "--json")[1])
    ((group,), (client,)) = found["groups"], found["clients"]
    assert (group["never_answered"], group["backups"]) == ({"empty": 1}, {})
    assert (client["client"], client["outcomes"]) == (None, {"recovered": 1})
    assert path.read_bytes() == before


def test_a_trail_of_format_1_takes_backups_and_stalls(tmp_path):
    raced = record(tried("stalled"), tried(race="won"), stall_ms=7)
    found = {each["model"]: each for each in read(written(stored_trail(tmp_path), raced))}
    assert (found["empty-once"]["stall_ms"], found["m"]["stall_ms"]) == (None, 7)
    backups = [(each["backup"], each["race"]) for each in found["m"]["tries"]]
    assert backups == [(False, None), (True, "won")]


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
