"""The few things in a request that decide how its reply is watched."""

import re
from typing import Any, Final

import msgspec

from stallproxy.dialects.clients import UNKNOWN_CLIENT, ClientTraits
from stallproxy.dialects.payload import Decoder, as_count, as_list, as_text, dig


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
    container: Any = None
    thread: Any = None
    prompt: Any = None
    prompt_cache_options: Any = None
    max_tokens: Any = None
    max_completion_tokens: Any = None
    max_output_tokens: Any = None
    inference_config: Any = msgspec.field(default=None, name="inferenceConfig")
    tool_config: Any = msgspec.field(default=None, name="toolConfig")
    generation_config: Any = msgspec.field(default=None, name="generationConfig")
    thread_id: Any = msgspec.field(default=None, name="threadId")
    run_id: Any = msgspec.field(default=None, name="runId")
    request: "Body | str | float | bool | list[Any] | None" = None

    @property
    def declares_tools(self) -> bool:
        return bool(self.tools or self.functions or dig(self.tool_config, "tools"))

    @property
    def token_limit(self) -> int | None:
        limits = (self.max_completion_tokens, self.max_output_tokens, self.max_tokens)
        return as_count(next(filter(None, limits), dig(self.inference_config, "maxTokens")))

    @property
    def acts_outside(self) -> bool:
        """Whether the provider may run a tool of its own on state that outlives the request."""
        in_container = as_text(self.container) or dig(self.container, "id")
        in_thread = dig(self.thread, "type") == "continue"
        by_tool = any(map(_acts_outside, as_list(self.tools)))
        return bool(in_container or in_thread or by_tool or self.mcp_servers)


_OUTSIDE_TOOLS: Final = ("mcp", "mcp_server", "connector", "openrouter:files")


def _acts_outside(tool: object) -> bool:
    """A search changes nothing, and a new container is lost with its attempt."""
    return bool(
        dig(tool, "type") in _OUTSIDE_TOOLS
        or dig(tool, "mcpServers")
        or dig(tool, "mcp_servers")
        or as_text(dig(tool, "container"))
        or dig(tool, "environment", "type") == "container_reference"
    )


decode_body: Final = Decoder(Body).decode
# These stand at any depth. Inside a JSON string the quotes are escaped, so prose never matches.
_STORED_STATE: Final = re.compile(
    rb'"(?:(?:previous_response_id|file_id|file_?[uU]ri|cached_?[cC]ontent|vector_store_ids'
    rb'|file_?[sS]earch_?[sS]tore_?[nN]ames)"\s*:\s*["\[]|item_reference"|pmpt_\w+")'
)


def model_in_path(path: str) -> str | None:
    """Google's APIs end a path in `/MODEL:verb`."""
    return path.rpartition("/")[2].rpartition(":")[0] or None


def names_stored_state(data: bytes | bytearray) -> bool:
    """Whether a body refers to a response, file, cache or prompt that only its upstream holds."""
    return _STORED_STATE.search(data) is not None


class Request(msgspec.Struct, frozen=True):
    """What outlives the body, which may be huge."""

    model: str | None = None
    wants_stream: bool = False
    wants_document: bool = False
    """It asks a model for an answer in one JSON document."""
    wants_no_output: bool = False
    """It only warms a cache."""
    repeatable: bool = False
    """Sending it twice has no effect on the server but the cost."""
    embeds: bool = False
    """It asks for embeddings, which are of no use from another model."""
    declares_tools: bool = False
    choices: int = 1
    max_tokens: int | None = None
    client: ClientTraits = UNKNOWN_CLIENT
