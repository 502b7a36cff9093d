"""Anthropic Messages."""

from typing import Any, Final

import msgspec

from stallproxy.dialects.base import (
    FINISHED,
    KEEPALIVE,
    OPEN,
    OTHER,
    SEALED_REASONING,
    STRUCTURE,
    TEXT,
    TOOL,
    Dialect,
    Failure,
    Kind,
    Seen,
    Stop,
)
from stallproxy.dialects.payload import Decoder, as_count, as_list, as_text, dig, sse
from stallproxy.dialects.request import Body, Request


class _Event(msgspec.Struct):
    type: str
    delta: Any = None
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


_decode: Final = Decoder(_Event).decode
# For each type of block or delta that can be empty: what it is, and the key that fills it.
_FILLED_BY: Final = {
    "text": (TEXT, "text"),
    "text_delta": (TEXT, "text"),
    "thinking": (SEALED_REASONING, "thinking"),
    "thinking_delta": (SEALED_REASONING, "thinking"),
    "signature_delta": (SEALED_REASONING, "signature"),
    "redacted_thinking": (SEALED_REASONING, "data"),
    "tool_use": (TOOL, "input"),
    "server_tool_use": (TOOL, "input"),
    "mcp_tool_use": (TOOL, "input"),
    "input_json_delta": (TOOL, "partial_json"),
    "compaction": (OTHER, "content"),
}
_STOPS: Final = {"end_turn": Stop.PLAIN, "stop_sequence": Stop.PLAIN, "tool_use": Stop.UNEXPLAINED}


class Anthropic(Dialect):
    name = "anthropic"
    paths = ("/messages",)
    key_header = "x-api-key"
    sentinel = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._in_tool_call = False

    @classmethod
    def repeatable(cls, body: Body) -> bool:
        # Other APIs post to a /messages too, to append one. Those name no model.
        return bool(body.model) and not body.mcp_servers

    @classmethod
    def claims(cls, first: dict[str, Any]) -> bool:
        return first.get("type") == "message_start"

    def read(self, data: bytes) -> Kind:
        event = _decode(data)
        if event is None:
            return STRUCTURE if data == b"[DONE]" else self._unknown()
        match event.type:
            case "content_block_delta":
                return self._read_piece(event.delta)
            case "content_block_start":
                name = str(dig(event.content_block, "type"))
                self.patient, self._in_tool_call = name != "text", name.endswith("tool_use")
                self.has_call |= name == "tool_use"
                return self._read_piece(event.content_block)
            case "content_block_stop":
                self.patient = True
                # A call with no arguments has had no content of its own until now.
                return self._content(TOOL) if self._in_tool_call else STRUCTURE
            case "message_start":
                self._read_stop(event.message)
                blocks = as_list(dig(event.message, "content"))
                self.has_call |= any(dig(block, "type") == "tool_use" for block in blocks)
                return self._content(OTHER) if blocks else STRUCTURE
            case "message_delta":
                self.output_tokens = as_count(dig(event.usage, "output_tokens"))
                details = dig(event.usage, "output_tokens_details")
                self.reasoning_tokens = as_count(dig(details, "thinking_tokens"))
                if self._read_stop(event.delta):
                    self._move_to(FINISHED)
                return STRUCTURE
            case "message_stop":
                return self._terminate()
            case "error":
                return self._terminate(event.error or event.type)
            case "ping":
                return KEEPALIVE
        return self._unknown()

    def _read_piece(self, piece: object) -> Kind:
        kind, key = _FILLED_BY.get(str(dig(piece, "type")), (OTHER, None))
        value = dig(piece, key) if key else True
        if not value:
            return STRUCTURE
        self._move_to(OPEN)
        return self._content(kind, value)

    def _read_stop(self, holder: object) -> bool:
        if reason := as_text(dig(holder, "stop_reason")):
            self.finish_reason, self.stop = reason, _STOPS.get(reason, Stop.DELIBERATE)
        return reason is not None

    @classmethod
    def heartbeat(cls, seen: Seen) -> bytes:
        return sse({"type": "ping"}, "ping")

    @classmethod
    def error_body(cls, failure: Failure) -> dict[str, Any]:
        name = "invalid_request_error" if failure.clients_mistake else "overloaded_error"
        return {"type": "error", "error": {"type": name, "message": failure.message}}

    @classmethod
    def error_frames(cls, failure: Failure, seen: Seen) -> bytes:
        # Without the `event:` line, the SDKs drop it silently.
        return sse(cls.error_body(failure), "error")
