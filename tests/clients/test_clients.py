"""Both promises, as each real client sees them."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from stallproxy.mock.faults import script
from stallproxy.mock.samples import SAMPLES, TEXT, WORDS
from stallproxy.mock.server import Then, head
from tests.clients import readers
from tests.rig import clean_environment

PYTHON = {
    readers.openai_sync: "chat",
    readers.openai_async: "chat",
    readers.openai_helper: "chat",
    readers.openai_completions: "completions",
    readers.openai_responses: "responses",
    readers.openai_responses_helper: "responses",
    readers.anthropic_helper: "anthropic",
}
MORE_PYTHON = {
    readers.google_genai: "gemini",
    readers.google_genai_sync: "gemini",
    readers.ollama_chat: "ollama",
    readers.langchain: "chat",
}
NODE = [
    *("openai chat", "openai responses", "openai-6.45 responses", "genai gemini", "ag-ui agui"),
    *("ai chat", "ai responses", "ai anthropic", "ai gemini"),
]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with subprocess.Popen(
        ["node", Path(__file__).parent / "node/read.js"],
        env=clean_environment(tmp_path_factory.mktemp("node")),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process
        process.kill()


def through(node, name):
    async def read(url):
        print(json.dumps({"client": name, "url": str(url)}), file=node.stdin, flush=True)
        result = json.loads(await asyncio.to_thread(node.stdout.readline))
        if "error" in result:
            raise RuntimeError(result["error"])
        return result["text"]

    return read


@pytest.fixture(
    params=[
        *PYTHON,
        *(pytest.param(each, marks=pytest.mark.extra) for each in [*MORE_PYTHON, *NODE]),
    ]
)
def client(request):
    """A function that reads an answer from a URL, and a sample in its dialect."""
    if request.param in NODE:
        read = through(request.getfixturevalue("node"), request.param)
        return read, SAMPLES[request.param.split()[1]](WORDS)
    return request.param, SAMPLES[(PYTHON | MORE_PYTHON)[request.param]](WORDS)


async def test_heartbeats_between_any_two_frames_change_nothing(rig, client):
    read, sample = client
    frames = [*sample.opening, sample.content[0], b"".join(sample.content[1:]), *sample.closing]
    opening = head(media_type=sample.media_type)
    slow = [step for each in (opening, *frames) for step in (0.03, each)]
    proxy = await rig([opening, *frames], slow, heartbeat="10ms", header_wait="10ms")
    assert await read(proxy.mock.url) == await read(proxy.url) == TEXT
    assert (await proxy.record()).outcome == "ok"


@pytest.mark.parametrize("heartbeat", ["off", "15ms"])
@pytest.mark.parametrize("fault", ["stall-before-content", "stall", "stall-mid-frame"])
async def test_a_stall_is_reported_in_our_words(rig, client, fault, heartbeat):
    read, sample = client
    clocks = {"first_timeout": "100ms", "gap_timeout": "50ms", "heartbeat": heartbeat}
    proxy = await rig(script(fault, sample, pace=0), **clocks)
    with pytest.raises(Exception, match="stallproxy: upstream stream stalled"):
        await read(proxy.url)


@pytest.mark.parametrize("fault", ["truncated", "empty", "unreachable"])
async def test_so_are_the_other_faults(rig, client, fault):
    read, sample = client
    steps = {
        "truncated": script("truncate", sample, pace=0),
        "empty": [head(media_type=sample.media_type)],
        "unreachable": [Then.HANG_UP],
    }
    with pytest.raises(Exception, match=f"stallproxy: .*fault {fault}"):
        await read((await rig(steps[fault])).url)
