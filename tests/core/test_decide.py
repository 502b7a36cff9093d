from dataclasses import replace

import pytest
from multidict import CIMultiDict

from stallproxy.relay.decide import Last, Past, Plan, Seam, Situation, decide, plan_hedge
from stallproxy.relay.endings import SHUTDOWN, WHOLE, Ending, Fault, not_a_stream, unreachable
from stallproxy.relay.refusals import carried_error, http_error
from stallproxy.upstream.health import Health

STALLED = Ending(fault=Fault.STALLED, status=504)
NO_PROGRESS = Ending(fault=Fault.NO_PROGRESS, status=504)
EMPTY = Ending(fault=Fault.EMPTY)
DOUBTFUL = Ending(fault=Fault.EMPTY, relayable=True)
NOON = 784_123_200.0  # Sun, 06 Nov 1994 12:00:00 GMT


def http(status, **headers):
    named = CIMultiDict({name.replace("_", "-"): value for name, value in headers.items()})
    return http_error(status, named, NOON)


def situation(history, **changes):
    usual = {"seam": Seam.UNSEEN, "started": False, "upstreams": [0], "barred": [], "attempts": 4}
    return Situation(history=history, **usual | {"backoff": 1, "now": 0, "chance": 0} | changes)


def steps(*endings, content=False, **changes):
    """The decisions on these endings in turn, the last of them repeated."""
    history, found, upstream = [], [], 0
    while not found or isinstance(found[-1], Plan):
        ending = endings[min(len(history), len(endings) - 1)]
        history.append(Past(found[-1].upstream if found else upstream, ending, content, 0))
        found.append(decide(ending, situation(history, **changes)))
    return found


def test_the_wait_doubles_to_sixteen_times_and_attempts_bound_the_count():
    *plans, last = steps(EMPTY, attempts=8)
    assert ([plan.wait for plan in plans], last) == ([1, 2, 4, 8, 16, 16, 16], Last.FAIL)
    assert [plan.wait for plan in steps(EMPTY, chance=1)[:-1]] == [0.75, 1.5, 3]


@pytest.mark.parametrize("ending", [STALLED, NO_PROGRESS])
def test_a_slow_start_gets_one_more_try_with_twice_the_time(ending):
    assert steps(ending) == [Plan(0, 1, stretch=2), Last.FAIL]
    assert [plan.stretch for plan in steps(ending, content=True)[:-1]] == [1, 1, 1]


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        (WHOLE, Last.FINISH),
        (SHUTDOWN, Last.FAIL),
        (not_a_stream("a web page"), Last.FAIL),
        (Ending(fault=Fault.TOO_LARGE), Last.FAIL),
        (carried_error({"code": 400}), Last.FINISH),
        (http(503), Last.FINISH),
    ],
)
def test_what_is_not_retried(ending, last):
    assert steps(ending) == [last]


def test_without_a_seam_only_what_was_never_sent_goes_again():
    assert steps(unreachable("it closed"), seam=None) == [Last.FAIL]
    assert len(steps(replace(unreachable("refused"), sent=False), seam=None)) == 4


def test_a_doubtful_empty_is_relayed_the_second_time():
    assert steps(DOUBTFUL) == [Plan(0, 1), Last.FINISH]
    assert steps(DOUBTFUL, EMPTY, DOUBTFUL)[2:] == [Last.FINISH]


@pytest.mark.parametrize(
    ("headers", "step"),
    [
        ({}, Plan(0, 1)),
        ({"retry_after": "60"}, Plan(0, 60)),
        ({"retry_after": "61"}, Last.FINISH),
        ({"retry_after": "9", "retry_after_ms": "2500"}, Plan(0, 2.5)),
        ({"retry_after": "Sun, 06 Nov 1994 12:00:30 GMT"}, Plan(0, 30)),
        ({"retry_after": "nan"}, Plan(0, 1)),
        ({"x_should_retry": "false"}, Last.FINISH),
    ],
)
def test_after_a_200_an_http_error_is_retried_when_it_asks_to_be(headers, step):
    assert steps(http(429, **headers), started=True)[0] == step


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        ({"code": 503}, True),
        ({"code": "429"}, True),
        ({"type": "overloaded_error"}, True),
        ({"type": "api_error"}, True),
        ({"code": "rate_limit_exceeded"}, True),
        ({"status": "RESOURCE_EXHAUSTED"}, True),
        ({"message": "The server is overloaded"}, True),
        ("server overloaded", True),
        ({"code": 400, "message": "that tool is unavailable"}, False),
        ({"code": 429, "type": "insufficient_quota"}, False),
        ({"type": "invalid_request_error"}, False),
        ("model not found", False),
        (["odd"], False),
    ],
)
def test_which_errors_in_a_stream_pass(error, transient):
    assert carried_error(error).transient is transient


def ended(health, *results):
    for good in results:
        health.begin(attempt := object())
        health.end(attempt, 100, good=good)
    return health


def test_twenty_failures_bar_an_upstream_until_one_succeeds():
    health = ended(Health(), *[False, None] * 19)
    assert not health.barred
    assert ended(health, False, None).barred
    assert not ended(health, True).barred
    assert steps(EMPTY, barred=[0]) == [Last.FAIL]


@pytest.mark.parametrize("the_rest_fail", [False, True])
def test_quick_faults_in_a_burst_are_no_outage_while_the_others_are_live(the_rest_fail):
    health = Health()
    for number in range(100):
        health.begin(number)
    for number in range(0, 100, 2):
        health.end(number, 0, good=False)
    assert not health.barred
    for number in range(1, 100, 2):
        health.end(number, 0, good=not the_rest_fail)
    assert health.barred is the_rest_fail


def test_upstreams_take_turns_and_each_gets_two_slow_starts():
    *plans, last = steps(STALLED, upstreams=[0, 1], attempts=8)
    assert [(plan.upstream, plan.stretch) for plan in plans] == [(1, 1), (0, 2), (1, 2)]
    assert last is Last.FAIL


def test_with_fallbacks_a_429_or_5xx_moves_on_past_whoever_cannot_take_it():
    assert steps(http(408), upstreams=[0, 1]) == [Last.FINISH]
    plans = steps(http(429, retry_after="600"), http(503), upstreams=[0, 1, 2], barred=[1])
    assert plans == [Plan(2, 1), Plan(2, 2), Plan(2, 4), Last.FINISH]


def test_three_failures_put_an_upstream_last_for_thirty_seconds():
    health = ended(Health(), False, False)
    assert not health.goes_last(100)
    assert ended(health, False).goes_last(129.9) and not health.goes_last(130)


def test_a_hedge_counts_its_live_sibling_as_a_slow_start_to_come():
    live, slow = Past(0, None, False, 0), Past(0, STALLED, False, 0)
    assert plan_hedge(situation([live], upstreams=[0, 1])) == Plan(1)
    assert plan_hedge(situation([live])) == Plan(0, stretch=2)
    assert plan_hedge(situation([slow, live])) is None
    assert plan_hedge(situation([live], attempts=1)) is None
    assert plan_hedge(situation([live], seam=None)) is None
