"""All that the proxy knows about particular clients, by their User-Agent.

Each trait of an agent is one that `tests/agents` shows with the real program.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Final, NamedTuple


class Keepalives(Enum):
    """When a client gets a Responses `keepalive` event in place of a comment."""

    NEVER = auto()
    """The event crashes openai-node 6.45 and the AI SDK's xAI provider."""
    AFTER_CREATED = auto()
    """The Python SDK's stream helper rejects any event before `response.created`."""
    ALWAYS = auto()
    """Codex's idle timer ignores comments."""


class TokenLimitHabit(NamedTuple):
    """How an agent goes on by itself from an answer that has used up its tokens."""

    reminder: str
    """Words of the message that it adds to its request each time."""
    in_a_row: int
    """After so many times it gives up, and blames its token limit."""


class ClientTraits(NamedTuple):
    """The defaults are those of an unknown client, and harm nobody."""

    name: str | None = None
    retries: bool = False
    """It asks again when a stream ends in our error."""
    at_token_limit: TokenLimitHabit | None = None
    """Once it has shown text or a call, any error ends its turn. Only this makes it go on."""
    waits_offline: bool = False
    """Alone it waits for the network to come back, but an HTTP error makes it give up."""
    spent_plan_code: str | None = None
    """The code that stops it from asking again, where a spent plan is told in a frame."""
    skips_framed_errors: bool = False
    """It passes over an error in a `data:` line of Gemini's, and takes half an answer."""
    keepalives: Keepalives = Keepalives.NEVER
    comment: bytes = b": stallproxy\n\n"


UNKNOWN_CLIENT: Final = ClientTraits()
# The first pattern that matches the start of the header wins.
_KNOWN: Final = {
    r"[cC]odex[-_ ]": ClientTraits(
        "codex",
        retries=True,
        waits_offline=True,
        spent_plan_code="insufficient_quota",
        keepalives=Keepalives.ALWAYS,
    ),
    # This is Claude Code on a terminal. Under -p it would print only the answer's second half.
    r"claude-cli/\S+ \(\w+, cli[,)]": ClientTraits(
        "claude", retries=True, at_token_limit=TokenLimitHabit("Output token limit hit", in_a_row=3)
    ),
    r"claude-cli/": ClientTraits("claude", retries=True),
    r"opencode/": ClientTraits("opencode", retries=True),
    r"GeminiCLI|.*proxy_client=geminicli": ClientTraits(
        "gemini", retries=True, skips_framed_errors=True
    ),
    r"QwenCode/": ClientTraits("qwen", retries=True),
    r"kimi-code-cli/": ClientTraits("kimi", retries=True),
    r"pi/": ClientTraits("pi", retries=True),
    # This is with a GitHub login. With a key of the user's, it calls itself OpenAI/JS.
    r"copilot/": ClientTraits("copilot", retries=True),
    r"(Async)?(Azure)?OpenAI/Python": ClientTraits(
        "openai-python", keepalives=Keepalives.AFTER_CREATED
    ),
    # Before 3.43 it takes a blank line for the end of an event, and fails on the missing data.
    r"OpenAI/Go": ClientTraits("openai-go", comment=b": stallproxy\n"),
}


@lru_cache(maxsize=32)
def client_for(user_agent: str) -> ClientTraits:
    found = (traits for start, traits in _KNOWN.items() if re.match(start, user_agent))
    return next(found, UNKNOWN_CLIENT)
