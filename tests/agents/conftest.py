import asyncio
import os
import signal
import socket
import subprocess
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import pytest

from stallproxy.config.settings import Settings
from stallproxy.config.upstreams import Config
from stallproxy.server.proxy import Proxy
from tests.agents.model import ANSWER, Model


@dataclass
class Turn:
    status: int
    output: str
    errors: str
    tool_runs: int
    seconds: float

    def check(self, tool_runs=1):
        result = (self.status, ANSWER in " ".join(self.output.split()), self.tool_runs)
        assert result == (0, True, tool_runs), f"{self.output}\n{self.errors}"


class Bench:
    """Mock models, proxies and a scratch home for one test."""

    def __init__(self, stack, folder):
        self._stack, self.records = stack, []
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()

    async def model(self, fault=None):
        model = Model(fault)
        model.url = str(await model.start())
        self._stack.push_async_callback(model.stop)
        return model

    async def proxy(self, model, **given):
        settings = Settings(upstream=model.url, port=0, trail="off", **given)
        proxy = Proxy(Config.of(settings), on_record=self.records.append, environ={})
        self._stack.push_async_callback(proxy.stop, drain=False)
        return str(await proxy.start())

    async def turn(self, setup, *wrapper):
        for name, text in setup.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        installed = Path(os.environ["AGENTS"])
        name, *arguments = setup.argv
        program = installed / ("aider/bin" if name == "aider" else "node_modules/.bin") / name
        environ = {"PATH": f"{os.environ['NODE_BIN']}:/usr/bin:/bin", "HOME": str(self.home)}
        environ |= {"LANG": "C.UTF-8", "SHELL": "/bin/bash", "TMPDIR": str(self.home)}
        began = monotonic()
        process = await asyncio.create_subprocess_exec(
            *wrapper,
            program,
            *arguments,
            cwd=self.project,
            env=environ | setup.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(), 150)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        marks = self.project / "ran.txt"
        runs = len(marks.read_text().split()) if marks.exists() else 0
        return Turn(process.returncode, output.decode(), errors.decode(), runs, monotonic() - began)


@pytest.fixture
async def bench(tmp_path):
    if "AGENTS" not in os.environ or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Real agents run only in a network with just loopback: use tests/agents/run")
    async with AsyncExitStack() as stack:
        yield Bench(stack, tmp_path)
