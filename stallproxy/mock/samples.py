"""A healthy answer in each dialect, in the parts that faults are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from stallproxy.dialects.payload import encode, sse

TEXT: Final = "A healthy stream passes untouched, and a silent one ends in an honest error."
WORDS: Final = [word if index == 0 else f" {word}" for index, word in enumerate(TEXT.split())]
THOUGHTS: Final = ["Let me", " think."]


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
    media_type: str = "text/event-stream"


def chat_chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1}
    return sse(chunk | {"model": "mock", "choices": [choice]} | more)


def _chat(words: list[str]) -> Sample:
    def closing(tokens: int) -> list[bytes]:
        usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": 1 + tokens}
        return [chat_chunk({}, "stop", usage=usage), b"data: [DONE]\n\n"]

    return Sample(
        opening=[chat_chunk({"role": "assistant", "content": ""})],
        content=[chat_chunk({"content": word}) for word in words],
        closing=closing(len(words)),
        reasoning=[chat_chunk({"reasoning": thought}) for thought in THOUGHTS],
        error=sse({"error": {"message": "Overloaded", "type": "server_error", "code": 503}}),
        empty=closing(0),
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
        closing=[chunk("", "stop"), chat.closing[-1]],
        error=chat.error,
        empty=[chunk("", "stop", usage={"completion_tokens": 0}), chat.closing[-1]],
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

    response = {"id": "resp_mock", "object": "response", "created_at": 1, "model": "mock"}
    item = {"id": "msg_mock", "type": "message", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": "", "annotations": []}
    place = {"item_id": "msg_mock", "output_index": 0, "content_index": 0}
    done = item | {"status": "completed", "content": [part | {"text": "".join(words)}]}
    error = {"type": "server_error", "code": "server_error", "message": "Overloaded"}
    return Sample(
        opening=[
            event(0, "created", response=response | {"status": "in_progress", "output": []}),
            event(1, "output_item.added", output_index=0, item=item | {"status": "in_progress"}),
            event(2, "content_part.added", **place, part=part),
        ],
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
    )


def _anthropic(words: list[str]) -> Sample:
    def closing(tokens: int) -> list[bytes]:
        delta = {"stop_reason": "end_turn", "stop_sequence": None}
        return [
            typed("content_block_stop", index=0),
            typed("message_delta", delta=delta, usage={"output_tokens": tokens}),
            typed("message_stop"),
        ]

    message = {"id": "msg_mock", "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return Sample(
        opening=[
            typed("message_start", message=message | {"content": [], "usage": usage}),
            typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ],
        content=[
            typed("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
            for word in words
        ],
        closing=closing(len(words)),
        keepalive=typed("ping"),
        error=typed("error", error={"type": "overloaded_error", "message": "Overloaded"}),
        empty=closing(0),
    )


def _gemini(words: list[str]) -> Sample:
    def chunk(text: str, tokens: int, **more: str) -> bytes:
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **more}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": tokens}
        return sse({"candidates": [candidate], "usageMetadata": usage}).replace(b"\n", b"\r\n")

    return Sample(
        opening=[],
        content=[chunk(word, count) for count, word in enumerate(words, 1)],
        closing=[chunk("", len(words), finishReason="STOP")],
        keepalive=b"\r\n",
        error=sse({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}),
        empty=[chunk("", 0, finishReason="STOP")],
    )


def _ollama(words: list[str]) -> Sample:
    def line(text: str, **more: Any) -> bytes:
        # Both keys, so that one sample serves /api/chat and /api/generate.
        output = {"message": {"role": "assistant", "content": text}, "response": text}
        return encode({"model": "mock", **output, "done": bool(more), **more}) + b"\n"

    return Sample(
        opening=[],
        content=[line(word) for word in words],
        closing=[line("", done_reason="stop", eval_count=len(words))],
        reasoning=[
            encode({"model": "mock", "message": {"thinking": thought}, "done": False}) + b"\n"
            for thought in THOUGHTS
        ],
        keepalive=line(""),
        error=b'{"error":"server overloaded"}\n',
        empty=[line("", done_reason="stop", eval_count=0)],
        media_type="application/x-ndjson",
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
    "agui": "/agui",
    "agui_protobuf": "/agui-protobuf",
    "plain": "/events",
}
