"""A healthy answer in each dialect, in the parts that faults are made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from stallproxy.dialects.payload import sse

TEXT: Final = "A healthy stream passes untouched, and a silent one ends in an honest error."
WORDS: Final = [word if index == 0 else f" {word}" for index, word in enumerate(TEXT.split())]


@dataclass(frozen=True, kw_only=True)
class Sample:
    opening: list[bytes]
    content: list[bytes]
    closing: list[bytes]
    keepalive: bytes = b": keep-alive\n\n"
    error: bytes | None
    """The provider's own word that it is overloaded."""
    empty: list[bytes] | None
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
        error=sse({"error": {"message": "Overloaded", "type": "server_error", "code": 503}}),
        empty=closing(0),
    )


SAMPLES: Final[dict[str, Callable[[list[str]], Sample]]] = {"chat": _chat}
