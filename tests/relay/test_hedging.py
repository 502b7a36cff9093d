import pytest

from stallproxy.mock.server import Then, head
from tests.chat import DONE, PING, REQUEST, ROLE, WHOLE, chunk, say, think, upstream_error
from tests.relay.scene import END, Scene

HEDGED = {"hedge_after": "10s"}
STUCK = [head(), ROLE, PING, Then.FREEZE]
SLOW = [head(), 50.0, WHOLE]


@pytest.mark.parametrize("winner", [0, 1])
def test_the_first_with_content_wins_and_the_other_is_no_failure(winner):
    scene = Scene(**HEDGED).feed(0, head(x_request_id="0"), ROLE)
    assert scene.at(9.9).open_attempts == [0]
    assert scene.at(10).feed(1, head(x_request_id="1"), ROLE).sent == b""
    assert scene.at(20).feed(winner, say("Hi")).open_attempts == [winner]
    assert (scene.sent, scene.head.headers["x-request-id"]) == (ROLE + say("Hi"), str(winner))
    assert scene.feed(winner, DONE, END).faults == [None, None]


@pytest.mark.parametrize(
    "fault",
    [
        [head(), DONE],
        [head(), upstream_error(400)],
        [head(401, "text/plain")],
        [head(), Then.RESET],
        [head(200, "application/json"), b"{}"],
        [head(), chunk({}, "content_filter"), DONE],
    ],
    ids=["empty", "error", "refusal", "reset", "no stream", "filtered"],
)
def test_a_hedge_with_no_content_is_dropped(fault):
    scene = Scene(SLOW, fault, **HEDGED)
    assert (scene.answer.body, scene.spans) == (WHOLE, [(0, 50), (10, 10)])


def test_when_both_fail_a_retry_follows_within_the_same_attempts():
    scene = Scene(*[[head(), 15.0]] * 3, attempts=3, **HEDGED)
    assert (scene.answer.fault, scene.spans) == ("empty", [(0, 15), (10, 25), (25, 40)])


def test_no_hedge_beside_held_content():
    scene = Scene([head(), say("a"), 100.0, DONE], hold="all", **HEDGED)
    assert (scene.answer.deltas(), scene.spans) == ("a", [(0, 100)])


def test_no_hedge_for_what_may_not_be_repeated():
    scene = Scene(path="/v1/responses", body=REQUEST | {"background": True}, **HEDGED)
    assert (scene.answer.status, scene.spans) == (504, [(0, 300)])


def test_a_spliced_attempt_can_be_hedged():
    scene = Scene([head(), ROLE, think("a"), 1.0], STUCK, [head(), WHOLE], **HEDGED)
    assert (scene.answer.deltas("role"), scene.answer.deltas()) == ("assistant", "Good day")
    assert scene.spans == [(0, 1), (1, 11), (11, 11)]


def test_a_client_that_leaves_takes_both_attempts_with_it():
    scene = Scene(STUCK, STUCK, **HEDGED).at(15)
    scene.leave()
    assert scene.spans == [(0, 15), (10, 15)]


def test_no_hedge_beside_an_upload_that_moves():
    scene = Scene(**HEDGED)
    for second in range(5, 100, 5):
        scene.at(second).relay.on_upload(scene.sockets[0].attempt, second)
    assert scene.at(200).spans == [(0, None), (105, None)]
