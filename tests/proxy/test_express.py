"""The fast path gives what the pump alone would. The other tests' paced streams take it too."""

import asyncio
import random

import pytest

from stallproxy.mock.server import Raw, Then, head
from stallproxy.proxy.express import Express, unchunk
from tests.chat import DONE, PING, ROLE, STOP, call, say, upstream_error
from tests.core.player import cut_up
from tests.rig import SHORT

pytestmark = pytest.mark.both_loops


@pytest.fixture
def taken(monkeypatch):
    reads, take = [], Express.take
    monkeypatch.setattr(Express, "take", lambda *args: reads.append(args[1]) or take(*args))
    return reads


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def paced(*steps):
    return [head(), *(each for step in steps for each in (0.003, step))]


@pytest.mark.parametrize(
    ("raw", "body"),
    [
        (b"a\r\n0123\r\n6789\r\n", b"0123\r\n6789"),
        (b"A\r\n0123456789\r\n001\r\nx\r\n", b"0123456789x"),
        *[
            (raw, b"")
            for raw in (b"", b"\r\n", b"1\r\nx", b"1\r\nxy\r\n", b"1\r\nx\r\n1", b"0\r\n\r\n")
        ],
        *[
            (raw, b"")
            for raw in (b"1\r\nx\r\n0\r\n\r\n", b"1;a=b\r\nx\r\n", b"+1\r\nx\r\n", b"-2\r\n")
        ],
    ],
)
def test_only_whole_plain_chunks_are_unchunked(raw, body):
    assert unchunk(raw) == body


async def test_a_steady_stream_takes_it_and_leaves_a_connection_fit_for_reuse(rig, taken):
    frames = [ROLE, *(say(str(number)) for number in range(30)), STOP, DONE]
    proxy = await rig(paced(*frames), attempts=4)
    assert [(await proxy.ask()).body for _ in range(2)] == [b"".join(frames)] * 2
    record = await proxy.record(1)
    assert (record.chunks, record.bytes) == (len(frames), len(b"".join(frames)))
    assert len(taken) > 10 and len(set(proxy.mock.peers)) == 1


async def test_no_cutting_of_chunks_into_packets_changes_a_byte(rig, taken):
    decoy = chunked(b"data: decoy\n\n")  # in mid-chunk, this is body and not framing
    frames = [say("a"), PING, say("b"), b": " + decoy, call("{", "add"), say("c"), STOP, DONE]
    body = b"".join(frames)

    async def one(seed):
        rng = random.Random(seed)
        chunks = map(chunked, rng.choice([frames, cut_up(body, rng)]))
        packets = [part for each in chunks for part in rng.choice([[each], each.partition(decoy)])]
        packets = [
            part
            for each in packets
            for part in (cut_up(each, rng) if each and rng.random() < 0.1 else [each])
        ]
        proxy = await rig(
            paced(*map(Raw, packets)), attempts=2, hold=rng.choice(["start", "tools", "all"])
        )
        assert (await proxy.ask()).body == body, seed

    await asyncio.gather(*map(one, range(6)))
    for seed in range(6, 20):
        await one(seed)
    assert taken


@pytest.mark.parametrize(
    ("rest", "fault"),
    [
        ([say("c")[:9], Then.FREEZE], "stalled"),
        ([PING] * 999, "no_progress"),
        ([say("c" * 2000)], "too_large"),
        ([Then.RESET], "truncated"),
    ],
)
async def test_it_hides_no_fault(rig, rest, fault):
    clocks = {"gap_timeout": SHORT, "progress_timeout": "400ms", "max_frame_size": "1KiB"}
    answer = await (await rig(paced(say("a"), say("b"), say("b"), *rest), **clocks)).ask()
    assert (answer.deltas(), answer.fault) == ("abb", fault)


async def test_an_error_on_it_is_held_for_the_decision(rig):
    broken = paced(say("a"), say("b"), say("c"), upstream_error(503), Then.FREEZE)
    proxy = await rig(broken, [head(), say("d"), DONE], attempts=2, resume="assistant")
    assert (await proxy.ask()).body == b"".join(map(say, "abcd")) + DONE


async def test_it_stops_for_a_client_that_is_behind(rig, taken):
    frame = say("x" * 30_000)
    proxy = await rig([head(), *[frame, 0.001] * 800, DONE], gap_timeout="300ms")
    async with proxy.open() as response:
        sent = -1
        while sent != (sent := proxy.visits[0].sent):
            await asyncio.sleep(0.4)
        assert taken and sent < 800 * len(frame)
        assert await response.read() == frame * 800 + DONE


async def test_a_crash_on_it_is_not_blamed_on_the_upstream(rig, monkeypatch, caplog):
    monkeypatch.setattr(Express, "take", lambda *_: 1 / 0)
    assert (await (await rig(paced(*[say("a")] * 50, DONE))).ask()).fault == "internal"
    caplog.clear()
