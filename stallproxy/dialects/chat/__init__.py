"""OpenAI chat completions: reading its chunks, and joining one attempt's on to another's."""

from stallproxy.dialects.chat.chunks import mirrored
from stallproxy.dialects.chat.reader import Chat
from stallproxy.dialects.chat.resume import Continuation
from stallproxy.dialects.chat.splice import Seam, Splice, Splicer

__all__ = ["Chat", "Continuation", "Seam", "Splice", "Splicer", "mirrored"]
