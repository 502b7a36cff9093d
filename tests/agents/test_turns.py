"""Real agents finish a turn through a standing proxy, whatever happens to the stream."""

import pytest

from tests.agents import agents
from tests.agents.agents import AGENTS
from tests.agents.model import always_silent, empty_once, slow, stall_once

pytestmark = pytest.mark.agents
FAULTS = {
    "before-content": stall_once("opening"),
    "in-reasoning": stall_once("reasoning"),
    "in-text": stall_once("text"),
    "in-arguments": stall_once("arguments"),
    "after-the-call": stall_once("call"),
    "after-the-result": stall_once("text", step="answer"),
    "empty": empty_once,
}


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_healthy_turn(bench, agent):
    model = await bench.model()
    (await bench.turn(AGENTS[agent](await bench.proxy(model, profile="agent")))).check()
    assert model.steps == ["call", "answer"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_fault_is_mended_and_the_tool_runs_once(bench, agent, fault):
    model = await bench.model(FAULTS[fault])
    url = await bench.proxy(model, profile="agent", first_timeout="2s", gap_timeout="2s")
    (await bench.turn(AGENTS[agent](url))).check()
    assert len(model.steps) == 3


@pytest.mark.parametrize(("hold", "part"), [("all", "text"), ("tools", "arguments")])
@pytest.mark.parametrize("agent", ["codex", "qwen"])
async def test_a_held_stream_outlasts_the_agents_idle_timer(bench, agent, hold, part):
    model = await bench.model(slow(part, 9))
    url = await bench.proxy(model, profile="agent", hold=hold, heartbeat="1s")
    if agent == "codex":
        setup = agents.codex(url, provider="stream_idle_timeout_ms = 3000")
    else:
        setup = agents.qwen(url)
        setup.variables["QWEN_STREAM_IDLE_TIMEOUT_MS"] = "3000"
    (await bench.turn(setup)).check()
    assert model.steps == ["call", "answer"]


@pytest.mark.parametrize("fault", ["in-reasoning", "in-text", "in-arguments"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_racing_mends_a_stall_long_before_the_timeout(bench, agent, fault):
    model = await bench.model(FAULTS[fault])
    url = await bench.proxy(model, profile="agent", race_after="3s")
    turn = await bench.turn(AGENTS[agent](url))
    turn.check()
    assert turn.seconds < 30 and model.steps.count("call") > 1


@pytest.mark.parametrize("agent", AGENTS)
async def test_racing_does_not_restart_a_model_that_always_pauses(bench, agent):
    model = await bench.model(always_silent("text", 20))
    url = await bench.proxy(model, profile="agent", race_after="3s")
    (await bench.turn(AGENTS[agent](url))).check()
    assert model.steps == ["call", "call", "answer"], "the second is the backup"
    assert not any(each.fault for record in bench.records for each in record.tries)
