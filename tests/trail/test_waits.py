import pytest

from stallproxy.trail.waits import recent_waits
from tests.trail.records import record
from tests.trail.test_store import written
from tests.trail.test_stored import stored_trail


def healthy(period, wait, model="m", **fields):
    return record(waits={period: (wait, wait)}, upstream_model=model, **fields)


def test_the_last_fifty_streams_and_documents_come_oldest_first(tmp_path):
    documents = [healthy("document", n, days_ago=2) for n in range(60)]
    streams = [healthy("steady", n) for n in range(60)]
    found = recent_waits(written(tmp_path / "t.db", *streams, *documents, record()))
    expected = [{period: (n, n)} for period in ("document", "steady") for n in range(10, 60)]
    assert found == {("http://a", "m"): expected}


def test_waits_go_by_the_model_that_answered_and_expire(tmp_path):
    path = written(
        tmp_path / "t.db",
        healthy("steady", 1, "cheap", upstream="http://b"),
        healthy("steady", 2, None, days_ago=29),
        healthy("steady", 3, days_ago=31),
    )
    assert recent_waits(path) == {
        ("http://b", "cheap"): [{"steady": (1, 1)}],
        ("http://a", None): [{"steady": (2, 2)}],
    }


@pytest.mark.parametrize(
    "trail", [lambda _: None, lambda at: at / "no.db", lambda at: at, stored_trail]
)
def test_no_usable_trail_gives_nothing(tmp_path, trail):
    assert recent_waits(trail(tmp_path)) == {}
