"""A healthy answer in each dialect, in the parts that faults are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from stallproxy.dialects import eventstream
from stallproxy.dialects.payload import encode, sse

TEXT: Final = "A healthy stream passes untouched, and a silent one ends in an honest error."
WORDS: Final = [word if index == 0 else f" {word}" for index, word in enumerate(TEXT.split())]
THOUGHTS: Final = ["Let me", " think."]
DONE: Final = b"data: [DONE]\n\n"
HALF_ARGUMENTS: Final = '{"path": "notes.txt", "text": "The first'
OPEN_ARGUMENTS: Final = '{"path": "notes.txt",'
REFRAIN: Final = "Wait, let me go over all of that once more. "
BLANKS: Final = "\n" + " " * 43


@dataclass(frozen=True)
class Loop:
    """An answer that never ends."""

    opening: list[bytes]
    """All that comes before the loop, from the stream's first frame."""
    frame: bytes
    """What is sent again and again."""


@dataclass(frozen=True, kw_only=True)
class Sample:
    opening: list[bytes]
    content: list[bytes]
    closing: list[bytes]
    reasoning: list[bytes] = field(default_factory=list)
    """It may stand between the opening and the content."""
    keepalive: bytes | None = b": keep-alive\n\n"
    error: bytes | None = None
    """The provider's own word that it is overloaded."""
    empty: list[bytes] | None = None
    """A finish with no output tokens, to follow the opening."""
    half_call: list[bytes] | None = None
    """A tool call that stops inside its arguments, and a finish as if nothing were wrong."""
    failed_finish: list[bytes] | None = None
    """A finish whose reason means that the provider failed."""
    skipped_error: bytes | None = None
    """An error in a form that the SDK passes over."""
    text_loop: Loop | None = None
    reasoning_loop: Loop | None = None
    blank_loop: Loop | None = None
    """A tool call whose arguments go on in blanks."""
    media_type: str = "text/event-stream"


def chat_chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1}
    return sse(chunk | {"model": "mock", "choices": [choice]} | more)


def _chat(words: list[str]) -> Sample:
    def closing(tokens: int) -> list[bytes]:
        usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": 1 + tokens}
        return [chat_chunk({}, "stop", usage=usage), DONE]

    def call(arguments: str) -> bytes:
        function = {"name": "write", "arguments": arguments}
        entry = {"index": 0, "id": "call_mock", "type": "function", "function": function}
        return chat_chunk({"tool_calls": [entry]})

    role = chat_chunk({"role": "assistant", "content": ""})
    blanks = chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": BLANKS}}]})
    return Sample(
        opening=[role],
        content=[chat_chunk({"content": word}) for word in words],
        closing=closing(len(words)),
        reasoning=[chat_chunk({"reasoning": thought}) for thought in THOUGHTS],
        error=sse({"error": {"message": "Overloaded", "type": "server_error", "code": 503}}),
        empty=closing(0),
        half_call=[call(HALF_ARGUMENTS), chat_chunk({}, "tool_calls"), DONE],
        failed_finish=[chat_chunk({}, "abort"), DONE],
        skipped_error=b'error: {"code":503,"message":"Overloaded"}\n\n',
        text_loop=Loop([role], chat_chunk({"content": REFRAIN})),
        reasoning_loop=Loop([role], chat_chunk({"reasoning": REFRAIN})),
        blank_loop=Loop([role, call(OPEN_ARGUMENTS)], blanks),
    )


def _completions(words: list[str]) -> Sample:
    def chunk(text: str, finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "text": text, "finish_reason": finish}
        fields = {"id": "cmpl-mock", "object": "text_completion", "created": 1, "model": "mock"}
        return sse(fields | {"choices": [choice]} | more)

    chat = _chat(words)
    return Sample(
        opening=[],
        content=[chunk(word) for word in words],
        closing=[chunk("", "stop"), DONE],
        error=chat.error,
        empty=[chunk("", "stop", usage={"completion_tokens": 0}), DONE],
        failed_finish=[chunk("", "abort"), DONE],
        skipped_error=chat.skipped_error,
        text_loop=Loop([], chunk(REFRAIN)),
    )


def typed(name: str, /, **fields: Any) -> bytes:
    return sse({"type": name, **fields}, name)


def _responses(words: list[str]) -> Sample:
    def event(number: int, name: str, **fields: Any) -> bytes:
        return typed(f"response.{name}", sequence_number=number, **fields)

    def completed(number: int, output: list[Any], tokens: int) -> bytes:
        usage = {"input_tokens": 1, "output_tokens": tokens, "total_tokens": 1 + tokens}
        final = response | {"status": "completed", "output": output, "usage": usage}
        return event(number, "completed", response=final)

    def arguments(number: int, index: int, text: str) -> bytes:
        in_call = {"item_id": "fc_mock", "output_index": index}
        return event(number, "function_call_arguments.delta", **in_call, delta=text)

    response = {"id": "resp_mock", "object": "response", "created_at": 1, "model": "mock"}
    item = {"id": "msg_mock", "type": "message", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": "", "annotations": []}
    place = {"item_id": "msg_mock", "output_index": 0, "content_index": 0}
    done = item | {"status": "completed", "content": [part | {"text": "".join(words)}]}
    error = {"type": "server_error", "code": "server_error", "message": "Overloaded"}
    call = {"id": "fc_mock", "type": "function_call", "call_id": "call_mock", "name": "write"}
    thought = {"id": "rs_mock", "type": "reasoning", "summary": []}
    summary = {"type": "summary_text", "text": ""}
    in_thought = {"item_id": "rs_mock", "output_index": 0, "summary_index": 0}
    after = len(words) + 3
    created = event(0, "created", response=response | {"status": "in_progress", "output": []})
    opening = [
        created,
        event(1, "output_item.added", output_index=0, item=item | {"status": "in_progress"}),
        event(2, "content_part.added", **place, part=part),
    ]
    thinking = [
        created,
        event(1, "output_item.added", output_index=0, item=thought),
        event(2, "reasoning_summary_part.added", **in_thought, part=summary),
    ]
    calling = [
        created,
        event(1, "output_item.added", output_index=0, item=call | {"arguments": ""}),
        arguments(2, 0, OPEN_ARGUMENTS),
    ]
    return Sample(
        opening=opening,
        content=[
            event(number, "output_text.delta", **place, delta=word, logprobs=[])
            for number, word in enumerate(words, 3)
        ],
        closing=[
            event(len(words) + 3, "output_item.done", output_index=0, item=done),
            completed(len(words) + 4, [done], len(words)),
        ],
        error=typed("error", sequence_number=3, error=error),
        empty=[completed(3, [], 0)],
        half_call=[
            event(after, "output_item.added", output_index=1, item=call | {"arguments": ""}),
            arguments(after + 1, 1, HALF_ARGUMENTS),
            completed(after + 2, [], len(words)),
        ],
        skipped_error=b"error: %s\n\n" % encode(error),
        text_loop=Loop(opening, event(3, "output_text.delta", **place, delta=REFRAIN, logprobs=[])),
        reasoning_loop=Loop(
            thinking, event(3, "reasoning_summary_text.delta", **in_thought, delta=REFRAIN)
        ),
        blank_loop=Loop(calling, arguments(3, 0, BLANKS)),
    )


def _anthropic(words: list[str]) -> Sample:
    def closing(tokens: int, reason: str = "end_turn", index: int = 0) -> list[bytes]:
        delta = {"stop_reason": reason, "stop_sequence": None}
        return [
            typed("content_block_stop", index=index),
            typed("message_delta", delta=delta, usage={"output_tokens": tokens}),
            typed("message_stop"),
        ]

    def start(index: int, **block: Any) -> bytes:
        return typed("content_block_start", index=index, content_block=block)

    def delta(index: int, kind: str, **fields: str) -> bytes:
        return typed("content_block_delta", index=index, delta={"type": f"{kind}_delta", **fields})

    message = {"id": "msg_mock", "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    call = {"type": "tool_use", "id": "toolu_mock", "name": "write", "input": {}}
    error = {"type": "overloaded_error", "message": "Overloaded"}
    started = typed("message_start", message=message | {"content": [], "usage": usage})
    opening = [started, start(0, type="text", text="")]
    thinking = [started, start(0, type="thinking", thinking="", signature="")]
    calling = [started, start(0, **call), delta(0, "input_json", partial_json=OPEN_ARGUMENTS)]
    return Sample(
        opening=opening,
        content=[delta(0, "text", text=word) for word in words],
        closing=closing(len(words)),
        keepalive=typed("ping"),
        error=typed("error", error=error),
        empty=closing(0),
        half_call=[
            typed("content_block_stop", index=0),
            start(1, **call),
            delta(1, "input_json", partial_json=HALF_ARGUMENTS),
            *closing(len(words), "tool_use", index=1),
        ],
        failed_finish=closing(len(words), "error"),
        skipped_error=sse({"type": "error", "error": error}),
        text_loop=Loop(opening, delta(0, "text", text=REFRAIN)),
        reasoning_loop=Loop(thinking, delta(0, "thinking", thinking=REFRAIN)),
        blank_loop=Loop(calling, delta(0, "input_json", partial_json=BLANKS)),
    )


def _gemini(words: list[str]) -> Sample:
    def chunk(text: str, tokens: int, *, thought: bool = False, **more: str) -> bytes:
        part = {"text": text, "thought": True} if thought else {"text": text}
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": tokens}
        return sse({"candidates": [candidate], "usageMetadata": usage}).replace(b"\n", b"\r\n")

    return Sample(
        opening=[],
        content=[chunk(word, count) for count, word in enumerate(words, 1)],
        closing=[chunk("", len(words), finishReason="STOP")],
        keepalive=b"\r\n",
        error=sse({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}),
        empty=[chunk("", 0, finishReason="STOP")],
        failed_finish=[chunk("", len(words), finishReason="MALFORMED_FUNCTION_CALL")],
        text_loop=Loop([], chunk(REFRAIN, 1)),
        reasoning_loop=Loop([], chunk(REFRAIN, 1, thought=True)),
    )


def _ollama(words: list[str]) -> Sample:
    def line(text: str, **more: Any) -> bytes:
        # Both keys, so that one sample serves /api/chat and /api/generate.
        output = {"message": {"role": "assistant", "content": text}, "response": text}
        return encode({"model": "mock", **output, "done": bool(more), **more}) + b"\n"

    def thinking(text: str) -> bytes:
        return encode({"model": "mock", "message": {"thinking": text}, "done": False}) + b"\n"

    return Sample(
        opening=[],
        content=[line(word) for word in words],
        closing=[line("", done_reason="stop", eval_count=len(words))],
        reasoning=[thinking(thought) for thought in THOUGHTS],
        keepalive=line(""),
        error=b'{"error":"server overloaded"}\n',
        empty=[line("", done_reason="stop", eval_count=0)],
        text_loop=Loop([], line(REFRAIN)),
        reasoning_loop=Loop([], thinking(REFRAIN)),
        media_type="application/x-ndjson",
    )


def bedrock_event(name: str, /, **fields: Any) -> bytes:
    return eventstream.event(name, fields)


def _bedrock(words: list[str]) -> Sample:
    def closing(tokens: int, reason: str = "end_turn", index: int = 0) -> list[bytes]:
        usage = {"inputTokens": 1, "outputTokens": tokens, "totalTokens": 1 + tokens}
        return [
            bedrock_event("contentBlockStop", contentBlockIndex=index),
            bedrock_event("messageStop", stopReason=reason),
            bedrock_event("metadata", usage=usage, metrics={"latencyMs": 1}),
        ]

    def delta(index: int, **fields: Any) -> bytes:
        return bedrock_event("contentBlockDelta", contentBlockIndex=index, delta=fields)

    call = {"toolUse": {"toolUseId": "tooluse_mock", "name": "write"}}
    exception = {":exception-type": "throttlingException", ":message-type": "exception"}
    started = bedrock_event("messageStart", role="assistant")
    calling = [
        started,
        bedrock_event("contentBlockStart", contentBlockIndex=0, start=call),
        delta(0, toolUse={"input": OPEN_ARGUMENTS}),
    ]
    return Sample(
        opening=[started],
        content=[delta(0, text=word) for word in words],
        closing=closing(len(words)),
        keepalive=None,
        error=eventstream.message(exception, encode({"message": "Overloaded"})),
        empty=closing(0),
        half_call=[
            bedrock_event("contentBlockStart", contentBlockIndex=1, start=call),
            delta(1, toolUse={"input": HALF_ARGUMENTS}),
            *closing(len(words), "tool_use", index=1),
        ],
        failed_finish=closing(len(words), "malformed_model_output"),
        text_loop=Loop([started], delta(0, text=REFRAIN)),
        reasoning_loop=Loop([started], delta(0, reasoningContent={"text": REFRAIN})),
        blank_loop=Loop(calling, delta(0, toolUse={"input": BLANKS})),
        media_type="application/vnd.amazon.eventstream",
    )


def _cohere(words: list[str]) -> Sample:
    def piece(text: str) -> dict[str, Any]:
        return {"message": {"content": {"text": text}}}

    return Sample(
        opening=[typed("message-start", id="mock", delta={"message": {"role": "assistant"}})],
        content=[typed("content-delta", index=0, delta=piece(word)) for word in words],
        closing=[typed("message-end", delta={"finish_reason": "COMPLETE"})],
        error=typed("message-end", delta={"finish_reason": "ERROR", "error": "Overloaded"}),
    )


def _agui(words: list[str]) -> Sample:
    run, message = {"threadId": "thread", "runId": "run"}, {"messageId": "message"}
    return Sample(
        opening=[
            sse({"type": "RUN_STARTED", **run}),
            sse({"type": "TEXT_MESSAGE_START", **message, "role": "assistant"}),
        ],
        content=[sse({"type": "TEXT_MESSAGE_CONTENT", **message, "delta": w}) for w in words],
        closing=[
            sse({"type": "TEXT_MESSAGE_END", **message}),
            sse({"type": "RUN_FINISHED", **run}),
        ],
        error=sse({"type": "RUN_ERROR", "message": "Overloaded"}),
    )


def _agui_protobuf(words: list[str]) -> Sample:
    def tagged(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2, len(value)]) + value  # all are under 128 bytes

    def event(number: int, *texts: str) -> bytes:
        fields = [tagged(at, text.encode()) for at, text in enumerate(texts, 2)]
        message = tagged(number, b"".join([tagged(1, bytes([8, number - 1])), *fields]))
        return len(message).to_bytes(4) + message

    start, content, end, run_started, run_finished = 1, 2, 3, 12, 13
    return Sample(
        opening=[event(run_started, "thread", "run"), event(start, "message", "assistant")],
        content=[event(content, "message", word) for word in words],
        closing=[event(end, "message"), event(run_finished, "thread", "run")],
        keepalive=None,
        media_type="application/vnd.ag-ui.event+proto",
    )


def _plain(words: list[str]) -> Sample:
    return Sample(opening=[], content=[sse({"word": word}, "word") for word in words], closing=[])


SAMPLES: Final[dict[str, Callable[[list[str]], Sample]]] = {
    "chat": _chat,
    "completions": _completions,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "ollama": _ollama,
    "bedrock": _bedrock,
    "cohere": _cohere,
    "agui": _agui,
    "agui_protobuf": _agui_protobuf,
    "plain": _plain,
}
PATHS: Final = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/MODEL:streamGenerateContent?alt=sse",
    "ollama": "/api/chat",
    "bedrock": "/model/MODEL/converse-stream",
    "cohere": "/v2/chat",
    "agui": "/agui",
    "agui_protobuf": "/agui-protobuf",
    "plain": "/events",
}
