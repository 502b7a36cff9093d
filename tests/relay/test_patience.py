"""Healthy streams that look like faults, each beside the fault that it looks like."""

import pytest

from stallproxy.dialects.payload import encode
from stallproxy.mock.samples import PATHS, SAMPLES, typed
from stallproxy.mock.server import Then, head
from tests.chat import REQUEST, think
from tests.relay.scene import Scene

GAP, FIRST, PATIENT = 180, 300, 360
RESPONSES, ANTHROPIC = SAMPLES["responses"](["Hi"]), SAMPLES["anthropic"](["Hi"])
CREATED = RESPONSES.opening[0]
NDJSON = head(200, "application/x-ndjson")
THINKING = encode({"model": "m", "message": {"thinking": "Hm"}, "done": False}) + b"\n"


def cut_after(dialect, *script, **asked):
    scene = Scene([*script, Then.FREEZE], path=PATHS[dialect], body=REQUEST | asked, attempts=1)
    return round(scene.answer.seconds)


@pytest.mark.parametrize(
    ("notice", "before", "after"),
    [
        (typed("response.metadata", metadata={"type": "safety_buffering"}), PATIENT, PATIENT),
        (typed("response.in_progress", safety_buffering={"reasons": ["r"]}), PATIENT, PATIENT),
        (typed("response.in_progress", safety_buffering=False), FIRST, GAP),
        (typed("response.metadata", metadata={"type": "other"}), FIRST, GAP),
        (typed("response.compaction.compacting"), FIRST, GAP),
    ],
)
def test_announced_buffering_is_patient_for_the_whole_turn(notice, before, after):
    assert cut_after("responses", head(), CREATED, notice) == before
    rest = [*RESPONSES.opening[1:], *RESPONSES.content]
    assert cut_after("responses", head(), CREATED, notice, *rest) == after


def test_a_note_of_compaction_forbids_no_retry():
    whole = [*RESPONSES.opening, *RESPONSES.content, *RESPONSES.closing]
    broken = [head(), CREATED, typed("response.compaction.compacting"), Then.RESET]
    scene = Scene(broken, [head(), *whole], path=PATHS["responses"])
    assert scene.answer.body == b"".join(whole)


@pytest.mark.parametrize(
    ("dialect", "script", "asked", "limit"),
    [
        ("ollama", [NDJSON, THINKING], {"format": "json"}, PATIENT),
        ("ollama", [NDJSON, THINKING], {}, GAP),
        ("ollama", [], {"format": {"type": "object"}}, PATIENT),
        ("ollama", [NDJSON], {"format": "json"}, PATIENT),
        ("ollama", [], {"format": ""}, FIRST),
        ("chat", [head(), think("Hm")], {"response_format": {"type": "json_object"}}, PATIENT),
        ("chat", [head(), think("Hm")], {"response_format": {"type": "text"}}, GAP),
    ],
)
def test_the_pause_between_thinking_and_json_is_patient(dialect, script, asked, limit):
    assert cut_after(dialect, *script, **asked) == limit


def block(index, kind, arguments=None):
    frames = [typed("content_block_start", index=index, content_block={"type": kind})]
    if arguments:
        delta = {"type": "input_json_delta", "partial_json": arguments}
        frames.append(typed("content_block_delta", index=index, delta=delta))
    return [*frames, typed("content_block_stop", index=index)]


@pytest.mark.parametrize("hold", ["start", "tools", "all"])
@pytest.mark.parametrize(
    ("between", "last", "is_whole"),
    [("fallback", "{}", True), ("fallback", "{", False), ("text", "{}", False)],
)
def test_a_call_that_anthropics_own_fallback_cut_short_is_no_fault(hold, between, last, is_whole):
    sent = [ANTHROPIC.opening[0], *block(0, "tool_use", '{"a'), *block(1, between)]
    sent += [*block(2, "tool_use", last), *ANTHROPIC.closing[1:]]
    scene = Scene([head(), *sent], path=PATHS["anthropic"], hold=hold, attempts=1)
    assert (scene.answer.body == b"".join(sent)) is is_whole
    assert scene.faults == [None if is_whole else "truncated"]
