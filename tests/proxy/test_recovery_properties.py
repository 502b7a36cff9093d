"""Seeded scripts of faults under seeded settings. The properties hold whatever the timing."""

import asyncio
import json
import random
import re

import pytest

from stallproxy.mock.samples import PATHS, SAMPLES, TEXT, WORDS
from stallproxy.mock.server import Then, head
from tests.chat import DONE, REQUEST, ROLE, STOP, call, say, think, upstream_error

ARGUMENTS = ['{"a"', ":1,", '"b":2}']
HEARTBEATS = rb'(: stallproxy|event: (ping|keepalive)\n.*|data: .*"logprobs":null.*)\n\n'


def faulty(rng, frames, error, media_type="text/event-stream"):
    """These frames, or some of them and then a fault."""
    cut = rng.choice([0, 1, rng.randrange(len(frames) - 2)])
    begun = [head(media_type=media_type), *frames[:cut]]
    return rng.choice(
        [
            *[[begun[0], rng.choice([0.0, 0.03]), *frames]] * 3,
            begun,
            [*begun, Then.FREEZE],
            [*begun, frames[cut][:15], Then.HANG_UP],
            [*begun, 0.005, Then.RESET],
            [*begun, error],
            [head(rng.choice([429, 503]), "application/json"), b'{"error":"busy"}'],
            [rng.choice([Then.FREEZE, Then.RESET])],
        ]
    )


async def start(rig, rng, upstream):
    """A proxy with random settings, and every request that reaches either of its upstreams."""
    visits = []

    def play(visit):
        visits.append(visit)
        return upstream(visit)

    settings = {
        "attempts": rng.randint(1, 6),
        "hold": rng.choice(["start", "tools", "all"]),
        "resume": rng.choice(["off", "assistant", "prefix"]),
        "hedge_after": rng.choice(["off", "20ms"]),
        "heartbeat": rng.choice(["off", "15ms"]),
        "notices": rng.random() < 0.2,
        "max_hold_size": rng.choice(["1MiB", "1MiB", "600B"]),
        "fallbacks": json.dumps([{"url": str((await rig.serve(play)).url)}] * rng.randint(0, 1)),
    }
    return await rig(play, first_timeout="80ms", gap_timeout="40ms", **settings), visits, settings


async def chat_case(rig, seed):
    rng = random.Random(seed)
    thoughts = [think("Hm")] * rng.choice([0, 3])
    calls = [call("", "add"), *map(call, ARGUMENTS)] * rng.randint(0, 1)
    words = WORDS * (not calls or rng.randint(0, 1))

    def upstream(visit):
        last = json.loads(visit.body)["messages"][-1]
        prefill = last["content"] if last["role"] == "assistant" else ""
        assert TEXT.startswith(prefill)
        text = words if rng.random() < 0.3 else words[len(prefill.split()) :]  # some echo it
        frames = [ROLE, *thoughts, *map(say, text), *calls, STOP, DONE]
        own_id = f"chatcmpl-{rng.random()}".encode()
        return faulty(
            rng, [f.replace(b"chatcmpl-mock", own_id) for f in frames], upstream_error(503)
        )

    proxy, visits, settings = await start(rig, rng, upstream)
    answer = await proxy.ask()
    assert len(visits) <= settings["attempts"] and answer.whole, seed
    if answer.status != 200:
        return "failed"
    deltas = [choice["delta"] for event in answer.events for choice in event.get("choices", [])]
    functions = [each["function"] for delta in deltas for each in delta.get("tool_calls", [])]
    arguments = "".join(each["arguments"] for each in functions)
    errors = ["error" in event for event in answer.events]
    assert answer.deltas("role") in ("", "assistant"), seed
    assert len({event["id"] for event in answer.events if "id" in event}) <= 1, seed
    assert sum("name" in each for each in functions) <= 1, seed
    assert TEXT.startswith(answer.deltas()) and "".join(ARGUMENTS).startswith(arguments), seed
    if any(errors):
        assert errors.index(True) == len(errors) - 1 and DONE not in answer.body, seed
        return "failed"
    assert answer.deltas() == "".join(words) and answer.body.endswith(DONE), seed
    assert arguments == "".join(ARGUMENTS) * bool(calls) and answer.deltas("role"), seed
    return (await proxy.record()).outcome


async def other_case(rig, seed):
    rng = random.Random(seed)
    name = rng.choice(["completions", "responses", "anthropic", "gemini", "ollama", "agui"])
    sample = SAMPLES[name](WORDS)
    frames = [*sample.opening, *sample.content, *sample.closing]
    effect = rng.choice([{}, {}, {"background": True, "mcp_servers": [{}]}])
    repeatable = name != "agui" and not (effect and name in ("responses", "anthropic"))

    proxy, visits, settings = await start(
        rig, rng, lambda _: faulty(rng, frames, sample.error, sample.media_type)
    )
    run = {"threadId": "t", "runId": "r"} if name == "agui" else {}
    accept = {"Accept": sample.media_type}
    answer = await proxy.ask(PATHS[name], REQUEST | effect | run, headers=accept)
    assert len(visits) <= (settings["attempts"] if repeatable else 1) and answer.whole, seed
    if answer.status != 200:
        return "failed"
    rest = re.sub(HEARTBEATS, b"", answer.body)
    for frame in frames:  # each at most once, and in order
        if not rest.lstrip().startswith(frame):
            assert not any(each in rest for each in frames) and b"error" in rest.lower(), seed
            return "failed"
        rest = rest.lstrip().removeprefix(frame)
    assert not rest.strip(), seed
    return (await proxy.record()).outcome


@pytest.mark.parametrize("case", [chat_case, other_case])
async def test_one_coherent_answer_or_one_error(rig, case):
    outcomes = []
    for first in range(0, 200, 10):
        outcomes += await asyncio.gather(*(case(rig, seed) for seed in range(first, first + 10)))
    assert set(outcomes) == {"ok", "recovered", "failed"}
