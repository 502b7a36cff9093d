"""OpenAI chat completions, and the many servers that imitate them."""

from typing import Any, Final

import msgspec

from stallproxy.dialects.base import (
    KEEPALIVE,
    OTHER,
    REASONING,
    SEALED_REASONING,
    STRUCTURE,
    TEXT,
    TOOL,
    Dialect,
    Kind,
    Seen,
    Stop,
)
from stallproxy.dialects.payload import Decoder, as_count, as_text, dig, has, sse


class _Delta(msgspec.Struct):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    reasoning_opaque: Any = None
    thinking_blocks: Any = None
    tool_calls: Any = None
    function_call: Any = None
    refusal: Any = None
    audio: Any = None
    images: Any = None
    executed_tools: Any = None
    annotations: Any = None


class _Choice(msgspec.Struct):
    index: int | str | None = None
    delta: _Delta | list[Any] | None = None  # some encoders write an empty object as []
    message: Any = None
    text: Any = None
    finish_reason: Any = None
    native_finish_reason: Any = None


class _Chunk(msgspec.Struct):
    id: Any = None
    created: Any = None
    model: Any = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    type: Any = None


_decode: Final = Decoder(_Chunk).decode
_PINGS: Final = ("ping", "keepalive", "heartbeat")
_PLAIN_STOPS: Final = ("stop", "eos", "end_turn", "stop_sequence")
_NOT_FOR_AN_EMPTY_ANSWER: Final = ("tool_calls", "function_call", "tool_use", "error")


class Chat(Dialect):
    name = "chat"
    paths = ("/chat/completions",)
    sentinel = b"data: [DONE]\n\n"
    splices = True

    @classmethod
    def claims(cls, first: dict[str, Any]) -> bool:
        choices = first.get("choices")
        if not isinstance(choices, list):
            return False
        return all(has(each, "delta") or not has(each, "text") for each in choices)

    def read(self, data: bytes) -> Kind:
        if data.startswith(b"[DONE]"):
            return self._terminate()
        chunk = _decode(data)
        if chunk is None:
            return self._unknown()
        if self.identity is None and chunk.id:
            self.identity = {"id": chunk.id, "created": chunk.created, "model": chunk.model}
        if chunk.usage:
            self._read_usage(chunk.usage)
        kind = STRUCTURE
        for choice in chunk.choices or ():
            if (found := self._read_choice(choice)) > kind:
                kind = found
        if chunk.error:
            self._terminate(chunk.error)
        elif chunk.choices is None and chunk.type is not None:
            return KEEPALIVE if chunk.type in _PINGS else self._unknown()
        elif chunk.choices is None and not (chunk.id or chunk.usage or data == b"{}"):
            return self._unknown()
        return kind

    def _read_choice(self, choice: _Choice) -> Kind:
        kind = STRUCTURE
        if isinstance(choice.delta, _Delta):
            kind = self._read_delta(choice.delta)
        elif choice.delta or any(dig(choice.message, key) for key in ("content", "tool_calls")):
            kind = self._content(OTHER)
        if choice.text:
            kind = max(kind, self._content(TEXT, choice.text))
        if kind >= REASONING and kind is not OTHER:
            # Servers buffer a tool call without announcing it. Healthy reasoning flows steadily.
            self.patient = kind is TOOL or (kind is TEXT and self.request.declares_tools)
        if choice.finish_reason:
            self._read_finish(choice)
            self._mark_choice(choice.index or 0, done=True)
        else:
            self._continue_choice(choice.index or 0, kind)
        return kind

    def _read_delta(self, delta: _Delta) -> Kind:
        kind = STRUCTURE
        if reasoning := delta.reasoning or delta.reasoning_content or delta.reasoning_text:
            kind = self._content(REASONING, reasoning)
        if delta.reasoning_details:
            kind = max(kind, self._read_details(delta.reasoning_details, counted=bool(reasoning)))
        if delta.reasoning_opaque or delta.thinking_blocks:
            kind = self._content(SEALED_REASONING)
        if isinstance(delta.content, list):
            kind = max([kind, *map(self._read_part, delta.content)])
        elif delta.content:
            kind = self._content(TEXT, delta.content)
        if delta.refusal or delta.audio or delta.images or delta.annotations:
            kind = self._content(OTHER, delta.refusal or None)
        if delta.executed_tools:
            kind = self._content(OTHER)
        if delta.tool_calls or delta.function_call:
            kind = max(kind, self._read_calls(delta))
            self.has_call |= kind is TOOL
        return kind

    def _read_details(self, details: object, *, counted: bool) -> Kind:
        if not isinstance(details, list):
            return self._content(OTHER)
        if any(dig(detail, "signature") or dig(detail, "data") for detail in details):
            return self._content(SEALED_REASONING)
        text = "".join(as_text(dig(d, "text") or dig(d, "summary")) or "" for d in details)
        if text and any(str(dig(d, "format")).startswith("anthropic") for d in details):
            return self._content(SEALED_REASONING, text)  # its signature comes at the end
        return self._content(REASONING, text) if text and not counted else STRUCTURE

    def _read_part(self, part: object) -> Kind:
        """Mistral sends content as a list of typed parts."""
        name = dig(part, "type")
        if name not in ("text", "thinking"):
            return self._content(OTHER)
        if not (value := dig(part, name)):
            return STRUCTURE
        return self._content(OTHER if name == "text" else SEALED_REASONING, value)

    def _read_calls(self, delta: _Delta) -> Kind:
        calls = delta.tool_calls or [{"function": delta.function_call}]
        kind = STRUCTURE
        for call in calls if isinstance(calls, list) else [calls]:
            function = dig(call, "function")
            if not isinstance(function, dict) or function.get("name") or dig(call, "id"):
                kind = self._content(TOOL)
            elif arguments := function.get("arguments"):
                kind = self._content(TOOL, arguments)
        return kind

    def _read_finish(self, choice: _Choice) -> None:
        reason = self.finish_reason = as_text(choice.finish_reason)
        if reason in _NOT_FOR_AN_EMPTY_ANSWER or choice.native_finish_reason == "network_error":
            self.stop = Stop.UNEXPLAINED
        else:
            self.stop = Stop.PLAIN if reason in _PLAIN_STOPS else Stop.DELIBERATE

    def _read_usage(self, usage: object) -> None:
        self.output_tokens = as_count(dig(usage, "completion_tokens"))
        details = dig(usage, "completion_tokens_details")
        self.reasoning_tokens = as_count(dig(details, "reasoning_tokens"))

    @classmethod
    def heartbeat(cls, seen: Seen) -> bytes:
        # LangChain's idle timer ignores comments, but an empty delta resets it.
        return sse(seen.identity | cls._empty_chunk()) if seen.identity else seen.client.comment

    @classmethod
    def _empty_chunk(cls) -> dict[str, Any]:
        choice = {"index": 0, "delta": {}, "finish_reason": None}
        return {"object": "chat.completion.chunk", "choices": [choice]}
