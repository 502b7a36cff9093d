"""In front of a real llama.cpp server. Opt in with LLAMA_SERVER and LLAMA_MODEL."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from time import monotonic

import aiohttp
import openai
import pytest
from yarl import URL

from tests.rig import Client, clean_environment, closed_port

SERVER, MODEL = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_MODEL")
pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="set LLAMA_SERVER and LLAMA_MODEL")

GAP = 1.5
MESSAGES = [{"role": "user", "content": "Tell a story about a lighthouse."}]


@pytest.fixture
async def llama(tmp_path):
    """await llama() starts a server, and gives its process with a `url`."""
    processes = []

    async def start():
        with closed_port() as port:
            url = URL(f"http://127.0.0.1:{port}")
        argv = [SERVER, "-m", MODEL, "--host", "127.0.0.1", "--port", str(port)]
        argv += ["-t", "1", "-np", "1", "-c", "2048", "--offline", "--no-ui"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes.append(
            process := subprocess.Popen(argv, env=clean_environment(tmp_path), **quiet)
        )
        process.url = url
        async with asyncio.timeout(60):
            while True:
                with suppress(aiohttp.ClientError):
                    if (await Client(url).get("/health")).status == 200:
                        return process
                await asyncio.sleep(0.2)

    yield start
    for process in processes:
        process.kill()
        process.wait()


async def chat(url, tokens=24):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0) as client:
        # Reusing the prompt's cache changes the arithmetic, and now and then a token.
        options = {"temperature": 0, "max_tokens": tokens, "extra_body": {"cache_prompt": False}}
        stream = await client.chat.completions.create(
            model="m", messages=MESSAGES, stream=True, **options
        )
        async for chunk in stream:
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content


def sockets_to(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    time_wait = "06"
    return [row for row in rows if row[2].endswith(f":{port:04X}") and row[3] != time_wait]


async def test_twenty_streams_back_to_back_are_unchanged(rig, llama):
    server = await llama()
    proxy = await rig(upstream=server.url)
    direct = [piece async for piece in chat(server.url)]
    assert len(direct) > 10
    for _ in range(20):
        assert [piece async for piece in chat(proxy.url)] == direct
    await proxy.record(19)
    assert {(record.outcome, record.attempts) for record in proxy.records} == {("ok", 1)}


async def test_sigstop_is_a_stall_on_time_that_leaves_no_socket(rig, llama):
    server, arrivals = await llama(), []
    proxy = await rig(upstream=server.url, gap_timeout=f"{GAP}s")
    with pytest.raises(openai.APIError, match="stallproxy: upstream stream stalled"):
        async for _ in chat(proxy.url, 200):
            arrivals.append(monotonic())
            if len(arrivals) == 5:
                assert sockets_to(server.url.port)
                server.send_signal(signal.SIGSTOP)
    lag = monotonic() - arrivals[-1] - GAP
    print(f"the SDK raised {lag * 1000:.0f} ms after the deadline")
    assert -0.01 < lag < 0.05
    assert not sockets_to(server.url.port)


async def test_sigkill_is_a_truncation(rig, llama):
    server, pieces = await llama(), []
    proxy = await rig(upstream=server.url)
    with pytest.raises(openai.APIError, match="fault truncated"):
        async for piece in chat(proxy.url, 200):
            pieces.append(piece)
            if len(pieces) == 5:
                server.kill()
