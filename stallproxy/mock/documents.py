"""A whole answer in one JSON document, in each dialect that can answer with no stream."""

from collections.abc import Callable
from typing import Any, Final


def _tokens(text: str) -> int:
    return len(text.split())


def _with_choice(text: str, kind: str, /, **choice: Any) -> dict[str, Any]:
    tokens = _tokens(text)
    return {
        "id": "chatcmpl-mock",
        "object": kind,
        "created": 1,
        "model": "mock",
        "choices": [{"index": 0, **choice, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": 1 + tokens},
    }


def _chat(text: str) -> object:
    return _with_choice(text, "chat.completion", message={"role": "assistant", "content": text})


def _completions(text: str) -> object:
    return _with_choice(text, "text_completion", text=text) | {"id": "cmpl-mock"}


def _responses(text: str) -> object:
    tokens = _tokens(text)
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": "msg_mock", "type": "message", "role": "assistant", "status": "completed"}
    return {
        "id": "resp_mock",
        "object": "response",
        "created_at": 1,
        "model": "mock",
        "status": "completed",
        "output": [message | {"content": [part]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {"input_tokens": 1, "output_tokens": tokens, "total_tokens": 1 + tokens},
    }


def _anthropic(text: str) -> object:
    return {
        "id": "msg_mock",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1, "output_tokens": _tokens(text)},
    }


def _gemini(text: str) -> object:
    content = {"role": "model", "parts": [{"text": text}]}
    return {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": _tokens(text)},
    }


def _gemini_array(text: str) -> object:
    """What streamGenerateContent gives without alt=sse."""
    return [_gemini(text)]


def _ollama(text: str) -> object:
    return {
        "model": "mock",
        # Both keys, so that one document serves /api/chat and /api/generate.
        "message": {"role": "assistant", "content": text},
        "response": text,
        "done": True,
        "done_reason": "stop",
        "eval_count": _tokens(text),
    }


def _bedrock(text: str) -> object:
    tokens = _tokens(text)
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": tokens, "totalTokens": 1 + tokens},
        "metrics": {"latencyMs": 1},
    }


def _cohere(text: str) -> object:
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    return {"id": "mock", "message": message, "finish_reason": "COMPLETE"}


DOCUMENTS: Final[dict[str, Callable[[str], object]]] = {
    "chat": _chat,
    "completions": _completions,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "gemini_array": _gemini_array,
    "ollama": _ollama,
    "bedrock": _bedrock,
    "cohere": _cohere,
}
