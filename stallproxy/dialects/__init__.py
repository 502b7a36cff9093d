"""The stream formats, one a file. No I/O."""

from typing import Final

from stallproxy.dialects.base import Dialect
from stallproxy.dialects.chat import Chat
from stallproxy.dialects.payload import as_count, as_text
from stallproxy.dialects.plain import Plain
from stallproxy.dialects.request import Request, decode_body

DIALECTS: Final[tuple[type[Dialect], ...]] = (
    Chat,
    Plain,
)


def dialect_for_path(path: str) -> type[Dialect]:
    path = path.rstrip("/")
    return next((dialect for dialect in DIALECTS if path.endswith(dialect.paths)), Plain)


def read_request(*, method: str, path: str, query: str, accept: str, data: bytes) -> Request:
    """Best effort: a body that cannot be read is still forwarded, but never twice."""
    dialect = dialect_for_path(path)
    body = decode_body(data) if data else None
    wants_stream = dialect.wants_stream(body, query, "text/event-stream" in accept.lower())
    if body is None:
        return Request(wants_stream=wants_stream)
    embeddings = path.endswith(("/embeddings", "/api/embed", "mbedContent", "mbedContents"))
    return Request(
        model=as_text(body.model),
        wants_stream=wants_stream,
        repeatable=method == "POST" and (embeddings or dialect.repeatable(body)),
        declares_tools=bool(body.tools or body.functions),
        choices=as_count(body.n) or 1,
    )
