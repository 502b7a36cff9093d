"""One reply of a model in each agent's dialect, as frames that each name their part.

A reply with a call has the parts opening, reasoning, text, arguments, call and closing. The call
is whole once the last frame of `call` has come.
"""

import json
from dataclasses import dataclass
from uuid import uuid4

from stallproxy.dialects.payload import sse
from stallproxy.mock.samples import typed

THOUGHT = ["I should ", "run the ", "command."]


@dataclass
class Reply:
    words: list[str]
    tool: str | None = None
    arguments: dict | str | None = None
    """Text is the input of a custom tool, which only Responses has."""

    @property
    def is_custom(self):
        return isinstance(self.arguments, str)

    @property
    def pieces(self):
        text = self.arguments if self.is_custom else json.dumps(self.arguments)
        return [text[start : start + 8] for start in range(0, len(text), 8)]


def chat(reply):
    fields = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion.chunk", "created": 1}

    def chunk(delta, finish=None, **more):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse(fields | {"model": "mock", "choices": [choice]} | more)

    def call(function, **more):
        return chunk({"tool_calls": [{"index": 0, "function": function, **more}]})

    yield "opening", chunk({"role": "assistant", "content": ""})
    if reply.tool:
        yield from (("reasoning", chunk({"reasoning_content": word})) for word in THOUGHT)
    yield from (("text", chunk({"content": word})) for word in reply.words)
    if reply.tool:
        opening = {"name": reply.tool, "arguments": ""}
        yield "arguments", call(opening, id=f"call_{uuid4().hex}", type="function")
        yield from (("arguments", call({"arguments": piece})) for piece in reply.pieces[:-1])
        yield "call", call({"arguments": reply.pieces[-1]})
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
    yield "closing", chunk({}, "tool_calls" if reply.tool else "stop", usage=usage)
    yield "closing", b"data: [DONE]\n\n"


def anthropic(reply):
    indexes = iter(range(3))

    def block(part, start, deltas, last_part=None):
        index = next(indexes)
        yield part, typed("content_block_start", index=index, content_block=start)
        yield from ((part, typed("content_block_delta", index=index, delta=d)) for d in deltas)
        yield last_part or part, typed("content_block_stop", index=index)

    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "mock"}
    message |= {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}
    yield "opening", typed("message_start", message=message)
    if reply.tool:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in THOUGHT]
        deltas.append({"type": "signature_delta", "signature": "c2lnbmVk"})
        yield from block("reasoning", {"type": "thinking", "thinking": "", "signature": ""}, deltas)
    deltas = [{"type": "text_delta", "text": word} for word in reply.words]
    yield from block("text", {"type": "text", "text": ""}, deltas)
    if reply.tool:
        start = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": reply.tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in reply.pieces]
        yield from block("arguments", start, deltas, "call")
    delta = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    yield "closing", typed("message_delta", delta=delta, usage={"output_tokens": 9})
    yield "closing", typed("message_stop")


def anthropic_message(reply):
    """The same reply for a request that asks for no stream."""
    content = [{"type": "text", "text": "".join(reply.words)}]
    if reply.tool:
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": reply.tool}
        content.append(call | {"input": reply.arguments})
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "mock"}
    message |= {"content": content, "stop_reason": "tool_use" if reply.tool else "end_turn"}
    return json.dumps(message | {"usage": {"input_tokens": 9, "output_tokens": 9}}).encode()


def responses(reply):
    numbers, output = iter(range(999)), []

    def event(name, **fields):
        return typed(f"response.{name}", sequence_number=next(numbers), **fields)

    def item(part, start, events, end, last_part=None):
        start, index = start | {"id": f"item_{uuid4().hex}"}, len(output)
        yield part, event("output_item.added", output_index=index, item=start)
        for name, fields in events:
            yield part, event(name, item_id=start["id"], output_index=index, **fields)
        output.append(start | end | {"status": "completed"})
        yield last_part or part, event("output_item.done", output_index=index, item=output[-1])

    response = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "model": "mock"}
    yield "opening", event("created", response=response | {"status": "in_progress", "output": []})
    if reply.tool:
        summary, place = {"type": "summary_text", "text": ""}, {"summary_index": 0}
        events = [("reasoning_summary_part.added", place | {"part": summary})]
        events += [("reasoning_summary_text.delta", place | {"delta": word}) for word in THOUGHT]
        end = {"summary": [summary | {"text": "".join(THOUGHT)}], "encrypted_content": "c2VhbGVk"}
        yield from item("reasoning", {"type": "reasoning", "summary": []}, events, end)
    text, place = {"type": "output_text", "text": "", "annotations": []}, {"content_index": 0}
    events = [("content_part.added", place | {"part": text})]
    events += [("output_text.delta", place | {"delta": word}) for word in reply.words]
    start = {"type": "message", "role": "assistant", "content": []}
    yield from item("text", start, events, {"content": [text | {"text": "".join(reply.words)}]})
    if reply.tool:
        kind, key = (
            ("custom_tool_call", "input") if reply.is_custom else ("function_call", "arguments")
        )
        start = {"type": kind, "call_id": f"call_{uuid4().hex}", "name": reply.tool, key: ""}
        events = [(f"{kind}_{key}.delta", {"delta": piece}) for piece in reply.pieces]
        yield from item("arguments", start, events, {key: "".join(reply.pieces)}, "call")
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    response |= {"status": "completed", "output": output, "usage": usage}
    yield "closing", event("completed", response=response)


def gemini(reply, wrap=dict):
    """A call comes in one frame, so the silence of its arguments lies before that frame."""

    def chunk(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}
        return sse(wrap({"candidates": [candidate], "usageMetadata": usage})).replace(
            b"\n", b"\r\n"
        )

    if reply.tool:
        yield from (("reasoning", chunk({"text": word, "thought": True})) for word in THOUGHT)
    yield from (("text", chunk({"text": word})) for word in reply.words)
    if reply.tool:
        yield "arguments", chunk({"text": "\n"})
        call = {"name": reply.tool, "args": reply.arguments}
        yield "call", chunk({"functionCall": call, "thoughtSignature": "c2lnbmVk"})
    yield "closing", chunk({"text": ""}, finishReason="STOP")


def code_assist(reply):
    """Gemini's back end for a Google login puts each chunk in an envelope."""
    return gemini(reply, lambda chunk: {"response": chunk, "traceId": uuid4().hex})


DIALECTS = {
    "/chat/completions": chat,
    "/messages": anthropic,
    "/responses": responses,
    "/v1internal:streamGenerateContent": code_assist,
    ":streamGenerateContent": gemini,
}
