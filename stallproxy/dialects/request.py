"""The few things in a request that decide how its reply is watched."""

import re
from typing import Any, Final

import msgspec

from stallproxy.dialects.clients import UNKNOWN_CLIENT, ClientTraits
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
# These stand at any depth. Inside a JSON string the quotes are escaped, so prose never matches.
_STORED_STATE: Final = re.compile(
    rb'"(?:(?:previous_response_id|file_id|file_?[uU]ri|cached_?[cC]ontent|vector_store_ids'
    rb'|file_?[sS]earch_?[sS]tore_?[nN]ames)"\s*:\s*["\[]|item_reference"|pmpt_\w+")'
)


def names_stored_state(data: bytes | bytearray) -> bool:
    """Whether a body refers to a response, file, cache or prompt that only its upstream holds."""
    return _STORED_STATE.search(data) is not None


class Request(msgspec.Struct, frozen=True):
    """What outlives the body, which may be huge."""

    model: str | None = None
    wants_stream: bool = False
    repeatable: bool = False
    """Sending it twice has no effect on the server but the cost."""
    embeds: bool = False
    """It asks for embeddings, which are of no use from another model."""
    declares_tools: bool = False
    choices: int = 1
    client: ClientTraits = UNKNOWN_CLIENT
