"""Calls that ask for no stream, as each real client sees them."""

import pytest

from stallproxy.mock.faults import Faults
from stallproxy.mock.samples import TEXT
from tests.clients import callers


def extra(*values):
    return pytest.param(*values, marks=pytest.mark.extra)


@pytest.mark.parametrize(
    "call",
    [
        callers.openai_chat,
        callers.openai_completions,
        callers.openai_responses,
        callers.anthropic_messages,
        extra(callers.langchain_invoke),
        extra(callers.google_genai),
        extra(callers.ollama_chat),
        extra(callers.boto3_converse),
    ],
)
async def test_the_mocks_document_is_read_without_the_proxy_and_with_it(rig, call):
    proxy = await rig(Faults(), attempts=2, race_after="20s")
    assert await call(proxy.mock.url) == TEXT
    assert await call(proxy.url) == TEXT
    assert len(proxy.visits) == 2
