"""OpenAI chat completions: reading its chunks, and joining one attempt's on to another's."""

from stallproxy.dialects.chat.reader import Chat

__all__ = ["Chat"]
