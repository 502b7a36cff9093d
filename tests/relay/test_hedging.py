import pytest

from stallproxy.mock.server import Then, head
from tests.chat import DONE, PING, REQUEST, ROLE, WHOLE, chunk, say, think, upstream_error
from tests.rig import HEALTHY, until

HEDGED = {"attempts": 4, "hedge_after": "50ms"}
STUCK = [head(x_request_id="stuck"), ROLE, PING, Then.FREEZE]
SLOW = [head(x_request_id="slow"), 0.25, WHOLE]


@pytest.mark.parametrize(("scripts", "loser"), [((STUCK, SLOW), 0), ((SLOW, STUCK), 1)])
async def test_the_first_with_content_wins_and_the_other_is_no_failure(rig, scripts, loser):
    proxy = await rig(*scripts, **HEDGED)
    answer = await proxy.ask()
    assert (answer.body, answer.headers["x-request-id"]) == (WHOLE, "slow")
    assert await proxy.upstream_let_go(loser)
    record = await proxy.record()
    assert (record.outcome, record.fault, record.attempts) == ("ok", None, 2)
    assert record.upstream_request_id == "slow"


@pytest.mark.parametrize(
    "fault",
    [
        [head(), DONE],
        [head(), upstream_error(400)],
        [head(401, "text/plain")],
        [Then.RESET],
        [head(200, "application/json"), b"{}"],
        [head(), chunk({}, "content_filter"), DONE],
    ],
    ids=["empty", "error", "refusal", "reset", "no stream", "filtered"],
)
async def test_what_has_no_content_waits_for_its_live_sibling(rig, fault):
    proxy = await rig(SLOW, fault, **HEDGED)
    assert ((await proxy.ask()).body, len(proxy.visits)) == (WHOLE, 2)


async def test_when_both_fail_a_retry_follows_within_the_same_budget(rig):
    proxy = await rig([head(), 0.15], **HEDGED | {"attempts": 3})
    assert ((await proxy.ask()).fault, len(proxy.visits)) == ("empty", 3)


async def test_no_hedge_beside_content_or_for_what_may_not_be_repeated(rig):
    proxy = await rig([head(), say("a"), 0.15, DONE], SLOW, **HEDGED, hold="all")
    await proxy.ask()
    await proxy.ask("/v1/responses", REQUEST | {"background": True})
    assert len(proxy.visits) == 2


async def test_a_spliced_attempt_can_be_hedged(rig):
    answer = await (await rig([head(), ROLE, think("a")], STUCK, HEALTHY, **HEDGED)).ask()
    assert (answer.deltas("role"), answer.deltas()) == ("assistant", "Good day")


async def test_a_client_that_leaves_takes_both_attempts_with_it(rig):
    proxy = await rig(STUCK, **HEDGED, heartbeat="20ms")
    async with proxy.open():
        await until(lambda: len(proxy.visits) == 2)
    assert await proxy.upstream_let_go(0) and await proxy.upstream_let_go(1)
