import json

import pytest

from stallproxy.trail.record import Outcome
from tests.trail.records import record, tried
from tests.trail.test_store import written


@pytest.fixture
def report(run, tmp_path):
    healthy = [record(first_content_ms=n * 400, longest_gap_ms=n) for n in range(1, 101)]
    stalled = tried("stalled", mid_answer=True)
    path = written(
        tmp_path / "t.db",
        *healthy,
        record(stalled, outcome=Outcome.FAILED, first_content_ms=10**6, longest_gap_ms=10**6),
        record(
            tried("empty"),
            tried(upstream="http://b"),
            upstream="http://b",
            outcome=Outcome.RECOVERED,
        ),
        record(model="[red]\x1b[2J", days_ago=9, first_content_ms=1, longest_gap_ms=1),
    )
    return lambda *argv: run("report", f"--trail={path}", *argv)


def test_the_sums(report):
    first, second = json.loads(report("--json", "--since=7d")[1])["groups"]
    assert first == {
        "upstream": "http://a",
        "model": "m",
        "requests": 101,
        "outcomes": {"failed": 1, "ok": 100},
        "stalls": {"requests": 0, "total_ms": 0, "longest_ms": 0},
        "backups": {},
        "never_answered": {"empty": 1},
        "died_mid_answer": {"stalled": 1},
        "healthy_streams": 100,
        "first_content_ms": {"p50": 20000, "p90": 36000, "p99": 39600, "max": 40000},
        "longest_gap_ms": {"p50": 50, "p90": 90, "p99": 99, "max": 100},
        "suggested": {"first_timeout": "80s", "gap_timeout": "30s"},
    }
    assert (second["outcomes"], second["never_answered"]) == ({"recovered": 1}, {})


def test_the_page_says_what_a_suggestion_rests_on_and_shows_names_as_text(report):
    status, text = report()
    assert status == 0 and text.startswith("103 requests")
    assert "--first-timeout 80s --gap-timeout 30s (from 100 healthy streams)" in text
    assert "too few to go by (1 healthy stream of the 100 needed)" in text
    assert "[red]?[2J at http://a" in text and "\x1b" not in text + report("--requests")[1]


def test_stalls_and_backups_are_summed_for_each_upstream_and_client(run, tmp_path):
    won = (tried("stalled"), tried(upstream="http://b", race="won"))
    path = written(
        tmp_path / "t.db",
        record(*won, upstream="http://b", outcome=Outcome.RECOVERED, client="pi", stall_ms=40_000),
        record(tried(), tried(race="needless"), client="pi"),
        record(tried("no_progress"), outcome=Outcome.FAILED, client="pi", stall_ms=3_600_000),
        record(outcome=Outcome.CLIENT_GONE, stall_ms=150_000),
        record(client="codex", stall_ms=1, days_ago=9),
    )
    found = json.loads(run("report", f"--trail={path}", "--json", "--since=7d")[1])
    assert [(each["upstream"], each["stalls"], each["backups"]) for each in found["groups"]] == [
        ("http://a", {"requests": 3, "total_ms": 3790000, "longest_ms": 3600000}, {"needless": 1}),
        ("http://b", {"requests": 0, "total_ms": 0, "longest_ms": 0}, {"won": 1}),
    ]
    assert [(each["client"], each["requests"]) for each in found["clients"]] == [
        ("pi", 3),
        (None, 1),
    ]
    assert run("report", f"--trail={path}", "--since=7d")[1].endswith(
        "from pi\n"
        "  requests            3: 1 failed, 1 ok, 1 recovered\n"
        "  waited in stalls    1h00m in 2 requests, the longest 1h00m\n"
        "  backups             2: 1 won, 1 needless\n\n"
        "from other clients\n"
        "  requests            1: 1 client_gone\n"
        "  waited in stalls    2m30s in 1 request\n"
    )


def test_requests_come_one_a_line(report):
    lines = [json.loads(line) for line in report("--requests", "--json")[1].splitlines()]
    assert (len(lines), lines[0]["model"][:5], len(lines[-1]["tries"])) == (103, "[red]", 2)


@pytest.mark.parametrize(
    ("argv", "status", "words"),
    [
        (["--trail=missing.db"], 1, "there is no trail at missing.db"),
        (["--trail=."], 1, "it is a folder"),
        (["--trail=off"], 2, "it is off"),
        (["--trail=missing.db", "--since=7"], 2, "needs a unit"),
    ],
)
def test_mistakes(run, tmp_path, argv, status, words):
    code, text = run("report", *argv)
    assert (code, words in text, list(tmp_path.iterdir())) == (status, True, []), text
