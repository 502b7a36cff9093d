"""The few things in a request that decide how its reply is watched."""

from typing import Any, Final

import msgspec

from stallproxy.dialects.payload import Decoder


class Body(msgspec.Struct):
    """Loosely typed: one odd field must not hide the others."""

    model: Any = None
    stream: Any = None
    n: Any = None
    tools: Any = None
    functions: Any = None
    background: Any = None
    conversation: Any = None
    mcp_servers: Any = None
    generation_config: Any = msgspec.field(default=None, name="generationConfig")
    thread_id: Any = msgspec.field(default=None, name="threadId")
    run_id: Any = msgspec.field(default=None, name="runId")


decode_body: Final = Decoder(Body).decode


class Request(msgspec.Struct, frozen=True):
    """What outlives the body, which may be huge."""

    model: str | None = None
    wants_stream: bool = False
    repeatable: bool = False
    """Sending it twice has no effect on the server but the cost."""
    declares_tools: bool = False
    choices: int = 1
