"""The real openai SDK, by each of its ways to read a stream."""

import asyncio

import openai
import pytest

from stallproxy.mock.server import Then, head
from tests.chat import DONE, ROLE, STOP, say, spent
from tests.rig import SHORT

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def options(url):
    return {"base_url": f"{url}/v1", "api_key": "dummy", "max_retries": 0}


def text_of(chunks):
    return "".join(choice.delta.content or "" for each in chunks for choice in each.choices)


async def sync_iterator(url):
    def read():
        with openai.OpenAI(**options(url)) as client:
            return text_of(client.chat.completions.create(**ASK, stream=True))

    return await asyncio.to_thread(read)


async def async_iterator(url):
    async with openai.AsyncOpenAI(**options(url)) as client:
        stream = await client.chat.completions.create(**ASK, stream=True)
        return text_of([each async for each in stream])


async def helper(url):
    async with (
        openai.AsyncOpenAI(**options(url)) as client,
        client.chat.completions.stream(**ASK) as stream,
    ):
        final = await stream.get_final_completion()
    assert (final.choices[0].message.role, final.usage.completion_tokens) == ("assistant", 2)
    return final.choices[0].message.content


pytestmark = pytest.mark.parametrize("read", [sync_iterator, async_iterator, helper])


async def test_heartbeats_change_nothing(rig, read):
    script = [head(), 0.05, ROLE, say("Good"), 0.05, say(" day"), STOP, spent(2), 0.05, DONE]
    proxy = await rig(script, heartbeat="15ms")
    assert await read(proxy.url) == "Good day"
    assert (await proxy.record()).outcome == "ok"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([Then.FREEZE], "upstream stream stalled"),
        ([head(), ROLE, say("Go"), say("od")[:30], Then.FREEZE], "upstream stream stalled"),
        ([head(), ROLE, say("Go")], "upstream stream truncated"),
        ([head(), ROLE, DONE], "the provider answered 200 with an empty stream"),
    ],
    ids=["no-headers", "mid-frame", "truncated", "empty"],
)
async def test_a_fault_is_raised_with_its_message(rig, read, script, words):
    proxy = await rig(script, first_timeout=SHORT, gap_timeout=SHORT)
    with pytest.raises(openai.APIError, match=f"stallproxy: {words}"):
        await read(proxy.url)
