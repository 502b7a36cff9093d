import gzip
import json
from codecs import BOM_UTF8

import pytest

from stallproxy.mock.server import Then, head
from tests.chat import (
    DONE,
    PATH,
    REQUEST,
    ROLE,
    STOP,
    TOOLS,
    call,
    choice,
    chunk,
    say,
    spent,
    think,
    upstream_error,
)
from tests.rig import HEALTHY, SHORT

SECOND = {"id": "second", "created": 2}
AGAIN = chunk({"role": "assistant"}, **SECOND)
THINKING = [head(), ROLE, think("First")]


@pytest.mark.parametrize("fault", [[Then.FREEZE], [], [upstream_error(503)], [b"data: {"]], ids=str)
async def test_after_reasoning_a_second_attempt_is_spliced_on(rig, fault):
    rest = [think("Second", **SECOND), think("!", **SECOND), say("Hi", **SECOND), STOP, DONE]
    second = [head(), BOM_UTF8 + b": hello\n\n", AGAIN, *rest]
    proxy = await rig([*THINKING, *fault], second, attempts=2, gap_timeout=SHORT)
    answer = await proxy.ask()
    assert [answer.deltas(key) for key in ("role", "reasoning", "content")] == [
        "assistant",
        "First\n\nSecond!",
        "Hi",
    ]
    assert {(event["id"], event["created"]) for event in answer.events} == {("chatcmpl-mock", 1)}
    assert BOM_UTF8 not in answer.body and answer.body.endswith(DONE)
    assert proxy.visits[0].body == proxy.visits[1].body


async def test_the_break_goes_under_every_key(rig):
    both = chunk({"reasoning": "b", "reasoning_details": [{"type": "reasoning.text", "text": "b"}]})
    answer = await (await rig(THINKING, [head(), both, say("Hi"), DONE], attempts=2)).ask()
    delta = answer.events[2]["choices"][0]["delta"]
    assert delta["reasoning"] == delta["reasoning_details"][0]["text"] == "\n\nb"


@pytest.mark.parametrize(
    ("frame", "asked"),
    [
        (chunk({"reasoning_details": [{"text": "a", "signature": "s"}]}), {}),
        (chunk({"reasoning_details": [{"data": "sealed"}]}), {}),
        (chunk({"reasoning_details": [{"text": "a", "format": "anthropic-claude-v1"}]}), {}),
        (choice(0, {"reasoning": "a"}), {"n": 2}),
        (say("Text"), {}),
        (call("{", "add"), TOOLS),
    ],
)
async def test_what_cannot_be_taken_back_is_an_error(rig, frame, asked):
    proxy = await rig([head(), ROLE, frame], HEALTHY, attempts=4)
    assert ((await proxy.ask(body=REQUEST | asked)).fault, len(proxy.visits)) == ("truncated", 1)


async def test_after_content_an_empty_attempt_is_believed_only_if_it_gives_a_reason(rig):
    proxy = await rig(THINKING, [head(), DONE], [head(), AGAIN, STOP, spent(0), DONE], attempts=4)
    assert (await proxy.ask()).body.endswith(STOP + spent(0) + DONE)
    assert [each.fault for each in (await proxy.record()).tries] == ["truncated", "empty", None]


async def test_hold_tools_lets_text_flow_and_keeps_the_call_until_the_finish(rig):
    live, held = ROLE + say("Adding"), call("", "add") + call('{"a":1}')
    proxy = await rig([head(), live, held, 0.3, STOP, Then.FREEZE], attempts=2, hold="tools")
    async with proxy.open() as response:
        assert await response.content.readany() == live
        assert await response.content.readany() == held + STOP


async def test_a_call_that_breaks_off_while_held_is_never_seen(rig):
    proxy = await rig([head(), ROLE, say("Adding"), call("{", "add")], attempts=2, hold="tools")
    answer = await proxy.ask()
    assert answer.fault == "truncated" and b"tool_calls" not in answer.body


BEGUN = [head(), ROLE, say("One"), say(" two ")]


@pytest.mark.parametrize(
    ("style", "on_message", "on_request"),
    [
        ("assistant", {}, {}),
        ("vllm", {}, {"continue_final_message": True, "add_generation_prompt": False}),
        ("prefix", {"prefix": True}, {}),
        ("partial", {"partial": True}, {}),
    ],
)
async def test_an_answer_is_resumed_as_often_as_it_breaks(rig, style, on_message, on_request):
    echoing = [head(), AGAIN, say("One t"), say("wo three"), upstream_error(503)]
    last = [head(), AGAIN, chunk({"content": " four"}, "stop", **SECOND), DONE]
    proxy = await rig(BEGUN, echoing, last, attempts=3, resume=style)
    zipped = gzip.compress(json.dumps(REQUEST).encode())
    answer = await proxy.ask(body=zipped, headers={"Content-Encoding": "gzip"})
    assert (answer.deltas(), answer.deltas("role")) == ("One two three four", "assistant")
    assert b"error" not in answer.body and b"second" not in answer.body
    prefill = {"role": "assistant", "content": "One two three"} | on_message
    messages = {"messages": [*REQUEST["messages"], prefill]}
    assert json.loads(proxy.visits[2].body) == REQUEST | messages | on_request
    assert "Content-Encoding" not in proxy.visits[2].http.headers


@pytest.mark.parametrize("closing", [[STOP, DONE], [DONE], [call("{}", "add"), DONE]], ids=len)
async def test_text_that_only_began_like_an_echo_is_not_lost(rig, closing):
    proxy = await rig(BEGUN, [head(), say(" One"), *closing], attempts=2, resume="assistant")
    answer = await proxy.ask()
    assert answer.deltas() == "One two One" and answer.body.endswith(b"".join(closing))


async def test_a_request_that_cannot_be_continued_gets_its_error(rig):
    proxy = await rig(BEGUN, HEALTHY, attempts=2, resume="assistant")
    answer = await proxy.ask(body=REQUEST | {"response_format": {"type": "json_object"}})
    assert (answer.fault, len(proxy.visits)) == ("truncated", 1)


async def test_notices_stand_apart_in_the_reasoning_under_one_id_and_role(rig):
    good = [head(), AGAIN, think("Second", **SECOND), say("Hi"), STOP, DONE]
    answer = await (await rig([head(), DONE], THINKING, good, attempts=3, notices=True)).ask()
    assert answer.deltas("reasoning").split("\n\n") == [
        "[stallproxy: empty, attempt 2 of 3]",
        "First",
        "[stallproxy: truncated, attempt 3 of 3]",
        "Second",
    ]
    assert (answer.deltas("role"), len({event["id"] for event in answer.events})) == (
        "assistant",
        1,
    )


async def test_a_notice_is_no_content_and_goes_only_where_it_can_be_spliced(rig):
    proxy = await rig([head(), ROLE, STOP, spent(0), DONE], attempts=2, notices=True)
    assert (await proxy.ask()).fault == "empty"
    for path, asked in ((PATH, {"n": 2}), ("/v1/completions", {})):
        proxy = await rig([head(), DONE], attempts=2, notices=True)
        assert (await proxy.ask(path, REQUEST | asked)).status == 502


async def test_mirroring_changes_only_the_chunks_that_lack_the_copy(rig):
    rest = chunk({"reasoning": "b", "reasoning_content": "c"}) + say('"reasoning"') + DONE
    answer = await (await rig([head(), think("a"), rest], mirror_reasoning=True)).ask()
    assert answer.body == chunk({"reasoning": "a", "reasoning_content": "a"}) + rest


SIGNED = chunk({"reasoning_details": [{"text": "b", "signature": "s"}]})


async def test_signed_reasoning_is_never_edited_or_sent_twice(rig):
    answer = await (await rig(THINKING, [head(), SIGNED, say("Hi"), DONE], attempts=2)).ask()
    assert SIGNED in answer.body
    proxy = await rig([head(), SIGNED, say("Hi")], attempts=2, resume="assistant")
    assert ((await proxy.ask()).fault, len(proxy.visits)) == ("truncated", 1)


async def test_a_strange_frame_keeps_its_lines_and_hides_no_echo(rig):
    strange = b'event: note\ndata: {"provider":"x"}\n\n'
    second = [head(), strange, say("One two three"), DONE]
    answer = await (await rig(BEGUN, second, attempts=2, resume="assistant")).ask()
    assert answer.deltas() == "One two three" and strange in answer.body
