"""Rewriting a later attempt's chat chunks so that they continue what the client has seen."""

from codecs import BOM_UTF8
from typing import Any, Final

from msgspec.structs import replace

from stallproxy.dialects.base import Frame, Kind
from stallproxy.dialects.payload import as_list, as_text, decode_object, dig, sse
from stallproxy.watch.framing import SSEFramer

PARAGRAPH: Final = "\n\n"
_REASONING_KEYS: Final = ("reasoning", "reasoning_content", "reasoning_text")


class Splice:
    """The first id, no second role, and a paragraph break before reasoning that begins again."""

    def __init__(self, identity: dict[str, Any] | None, *, after_reasoning: bool) -> None:
        self._identity = identity or {}
        self._owes_break = after_reasoning

    def rewrite(self, frames: list[Frame]) -> list[Frame]:
        return [self._rewrite(frame) for frame in frames]

    def _rewrite(self, frame: Frame) -> Frame:
        chunk = chunk_of(frame.raw)
        if chunk is None:
            return replace(frame, raw=frame.raw.removeprefix(BOM_UTF8))
        for key in ("id", "created"):
            if key in chunk:
                chunk[key] = self._identity.get(key) or chunk[key]
        for delta in deltas_of(chunk):
            delta.pop("role", None)
            if self._owes_break and frame.kind >= Kind.REASONING:
                self._owes_break = not _begin_paragraph(delta)
        return replace(frame, raw=sse(chunk))


def chunk_of(raw: bytes) -> dict[str, Any] | None:
    return decode_object(SSEFramer.data(raw))


def deltas_of(chunk: object) -> list[dict[str, Any]]:
    deltas = [dig(choice, "delta") for choice in as_list(dig(chunk, "choices"))]
    return [delta for delta in deltas if isinstance(delta, dict)]


def _begin_paragraph(delta: dict[str, Any]) -> bool:
    """Under every key that holds reasoning, since clients differ in which they read."""
    places = [(delta, key) for key in _REASONING_KEYS]
    places += [(detail, "text") for detail in as_list(delta.get("reasoning_details"))[:1]]
    filled = [(holder, key) for holder, key in places if as_text(dig(holder, key))]
    for holder, key in filled:
        holder[key] = PARAGRAPH + holder[key]
    return bool(filled)
