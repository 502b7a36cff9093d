"""All that the proxy knows about particular clients, by the start of their User-Agent."""

import re
from enum import Enum, auto
from typing import Final, NamedTuple


class Keepalives(Enum):
    """When a client gets a Responses `keepalive` event in place of a comment."""

    NEVER = auto()
    """The event crashes openai-node 6.45 and the AI SDK's xAI provider."""
    AFTER_CREATED = auto()
    """The Python SDK's stream helper rejects any event before `response.created`."""
    ALWAYS = auto()
    """Codex's idle timer ignores comments."""


class ClientTraits(NamedTuple):
    """The defaults are those of an unknown client, and harm nobody."""

    name: str | None = None
    retries: bool = False
    """It asks again when a stream ends in our error."""
    keepalives: Keepalives = Keepalives.NEVER
    comment: bytes = b": stallproxy\n\n"


UNKNOWN_CLIENT: Final = ClientTraits()
_KNOWN: Final = {
    r"[cC]odex[-_ ]": ClientTraits("codex", retries=True, keepalives=Keepalives.ALWAYS),
    r"claude-cli/": ClientTraits("claude", retries=True),
    r"opencode/": ClientTraits("opencode", retries=True),
    r"GeminiCLI": ClientTraits("gemini", retries=True),
    r"QwenCode/": ClientTraits("qwen", retries=True),
    r"kimi-code-cli/": ClientTraits("kimi", retries=True),
    r"pi/": ClientTraits("pi", retries=True),
    r"(Async)?(Azure)?OpenAI/Python": ClientTraits(
        "openai-python", keepalives=Keepalives.AFTER_CREATED
    ),
    # Before 3.43 it takes a blank line for the end of an event, and fails on the missing data.
    r"OpenAI/Go": ClientTraits("openai-go", comment=b": stallproxy\n"),
}


def client_for(user_agent: str) -> ClientTraits:
    found = (traits for start, traits in _KNOWN.items() if re.match(start, user_agent))
    return next(found, UNKNOWN_CLIENT)
