"""A record's operation and provider, as OpenTelemetry's GenAI conventions name them.

Every value comes from a table here, so no client or upstream can add a label to the metrics.
"""

import re
from functools import cache, lru_cache
from typing import Final

from yarl import URL

from stallproxy.trail.record import Record

OTHER: Final = "other"
_OPERATIONS: Final = {
    r"/embed(dings)?|:(batchEmbedContents|embedContent)": "embeddings",
    r"/chat(/completions)?|/responses|/messages|/converse(-stream)?|:(streamR|r)awPredict": "chat",
    r"/completions|/api/generate": "text_completion",
    r":(streamG|g)enerateContent": "generate_content",
}
_HOSTS: Final = {
    r"openai\.com|chatgpt\.com": "openai",
    r"anthropic\.com": "anthropic",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"([\w-]+-)?aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"(openai|cognitiveservices)\.azure\.com": "azure.ai.openai",
    r"ai\.azure\.com": "azure.ai.inference",
    r"bedrock[\w.-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"cohere\.(com|ai)": "cohere",
    r"deepseek\.com": "deepseek",
    r"groq\.com": "groq",
    r"ml\.cloud\.ibm\.com": "ibm.watsonx.ai",
    r"mistral\.ai": "mistral_ai",
    r"perplexity\.ai": "perplexity",
    r"x\.ai": "x_ai",
}
_API_OWNERS: Final = {
    "chat": "openai",
    "completions": "openai",
    "responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gcp.gen_ai",
    "bedrock": "aws.bedrock",
    "ollama": "ollama",
}
_PATH_ENDS: Final = {re.compile(rf"({end})/?$"): name for end, name in _OPERATIONS.items()}


def operation_of(record: Record) -> str:
    if record.dialect.startswith("agui"):  # an agent can be served on any path
        return "invoke_agent"
    return _operation_at(record.path)


@lru_cache(maxsize=64)
def _operation_at(path: str) -> str:
    return next((name for end, name in _PATH_ENDS.items() if end.search(path)), OTHER)


def provider_of(record: Record) -> str:
    """A gateway or a local server is named after the API that it speaks."""
    return _provider_at(record.upstream or "") or _API_OWNERS.get(record.dialect, OTHER)


@cache  # upstreams come from the settings, so there are few
def _provider_at(upstream: str) -> str | None:
    host = URL(upstream).host or ""
    found = (name for end, name in _HOSTS.items() if re.search(rf"(^|\.)({end})$", host))
    return next(found, None)
