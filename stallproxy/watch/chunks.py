"""Chat chunks opened up whole, for the few features that rewrite them."""

from typing import Any

from stallproxy.dialects.base import Frame, Kind, Stage
from stallproxy.dialects.chat import Chat
from stallproxy.dialects.payload import as_list, decode_object, dig, sse
from stallproxy.watch.framing import SSEFramer


def chunk_of(raw: bytes) -> dict[str, Any] | None:
    return decode_object(SSEFramer.data(raw))


def deltas_of(chunk: object) -> list[dict[str, Any]]:
    deltas = [dig(choice, "delta") for choice in as_list(dig(chunk, "choices"))]
    return [delta for delta in deltas if isinstance(delta, dict)]


def own_frame(identity: dict[str, Any], delta: dict[str, Any], kind: Kind) -> Frame:
    choice = {"index": 0, "delta": delta, "finish_reason": None}
    chunk = identity | {"object": "chat.completion.chunk", "choices": [choice]}
    return Frame(sse(chunk), kind, Stage.OPEN, Chat, identity)
