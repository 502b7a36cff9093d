import asyncio
import json
import os
import select
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from stallproxy.cli.run import _with_program
from stallproxy.mock.server import head
from tests.chat import WHOLE
from tests.rig import HEALTHY, STALLPROXY, clean_environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
NOWHERE = "--upstream=http://127.0.0.1:9"

ASKS = """
import json, os, sys, urllib.request
print(json.dumps({"argv": sys.argv[1:], "input": input(), **os.environ}))
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{}")
sys.stderr.buffer.write(reply.read())
sys.exit(7)
"""
COUNTS = """
import signal, sys, time
caught = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: caught.append(number))
print("ready", flush=True)
while not caught:
    time.sleep(0.01)
time.sleep(0.2)
sys.exit(len(caught))
"""


async def start(folder, *argv, environ=None, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    environ = clean_environment(folder, **environ or {})
    return await asyncio.create_subprocess_exec(
        *STALLPROXY, "run", *argv, cwd=folder, env=environ, **pipes
    )


async def test_the_command_has_the_streams_the_status_and_the_addresses(rig, tmp_path):
    mock = await rig.serve(HEALTHY)
    environ = {"OPENAI_BASE_URL": f"{mock.url}/v1", "STALLPROXY_PORT": str(mock.url.port)}
    environ |= {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": "a.test"}
    environ |= {"OTHER": str(mock.url), "STALLPROXY_TOKEN": "for-the-standing-proxy"}
    argv = ("--set-env", "OTHER", "--observe", "--", sys.executable, "-c", ASKS, "--port", "--")
    process = await start(tmp_path, *argv, environ=environ)
    out, err = await process.communicate(b"typed\n")
    seen = json.loads(out)
    assert (process.returncode, err, seen["argv"], seen["input"]) == (
        7,
        WHOLE,
        ["--port", "--"],
        "typed",
    )
    assert seen["OPENAI_BASE_URL"] == f"{seen['OTHER']}/v1" == f"{seen['STALLPROXY_URL']}/v1"
    assert seen["NO_PROXY"] == "a.test,127.0.0.1" and "Via" in mock.visits[0].http.headers
    assert json.loads(next(tmp_path.rglob("run.log")).read_text())["outcome"] == "ok"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
async def test_a_signal_reaches_the_command_once(tmp_path, name):
    argv = (NOWHERE, "--", sys.executable, "-c", COUNTS)
    process = await start(tmp_path, *argv, start_new_session=True)
    await process.stdout.readline()
    process.send_signal(signal.Signals[name])
    assert await process.wait() == 1


async def test_so_does_ctrl_c_on_a_terminal(tmp_path):
    ours, theirs = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    argv = [
        sys.executable,
        "-c",
        login,
        *STALLPROXY,
        "run",
        NOWHERE,
        "--",
        sys.executable,
        "-c",
        COUNTS,
    ]
    process = subprocess.Popen(argv, stdin=theirs, cwd=tmp_path, env=clean_environment(tmp_path))
    os.close(theirs)
    shown = b""
    while b"ready" not in shown:
        shown += os.read(ours, 999)
    os.write(ours, b"\x03")
    assert process.wait(10) == 1 and b"run.log" in shown
    os.close(ours)


@pytest.mark.parametrize(
    ("command", "status"), [(["no-such-program"], 127), (["sh", "-c", "kill -9 $$"], 137)]
)
async def test_statuses_are_a_shells(tmp_path, command, status):
    process = await start(tmp_path, NOWHERE, "--", *command)
    assert b"Traceback" not in (await process.communicate())[1] and process.returncode == status


def test_mistakes(run):
    assert "after --" in run("run", NOWHERE)[1]
    assert "only a variable's name" in run("run", NOWHERE, "--set-env=A=b", "--", "true")[1]


def test_two_providers_in_the_environment_are_not_merged(run, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:10")
    status, text = run("run", "--set-env=ANTHROPIC_BASE_URL", "--", "true")
    assert status == 2 and "choose with --upstream" in text


TWO_PROVIDERS = """
import os, urllib.request as u
for name in ("OPENAI", "ANTHROPIC"):
    url = os.environ[name + "_BASE_URL"] + "/chat/completions"
    body = b'{"model": "m", "stream": true, "messages": []}'
    u.urlopen(u.Request(url, body, {"Authorization": name})).read()
"""


async def test_each_key_reaches_its_own_provider_and_a_terminal_gets_the_sum(rig, tmp_path):
    openai, anthropic = await rig.serve([head()], HEALTHY), await rig.serve(HEALTHY)
    environ = {"OPENAI_BASE_URL": f"{openai.url}/v1", "ANTHROPIC_BASE_URL": str(anthropic.url)}
    ours, theirs = os.openpty()
    argv = ("--backoff=1ms", "--", sys.executable, "-c", TWO_PROVIDERS)
    assert await (await start(tmp_path, *argv, environ=environ, stderr=theirs)).wait() == 0
    shown = b""
    while b"request\r" not in shown and select.select([ours], [], [], 5)[0]:
        shown += os.read(ours, 9999)
    os.close(ours)
    os.close(theirs)
    keys = [[v.http.headers["Authorization"] for v in mock.visits] for mock in (openai, anthropic)]
    assert keys == [["OPENAI", "OPENAI"], ["ANTHROPIC"]]
    assert b"stallproxy: 2 requests: 1 whole, 1 mended; 1 extra upstream request" in shown


async def test_a_script_is_told_of_racing_and_of_a_bypass(tmp_path):
    process = await start(tmp_path, NOWHERE, "--race-after=9s", "--", "true")
    first, last = (await process.communicate())[1].decode().splitlines()
    assert "may be billed" in first and "no request came through" in last
    assert process.returncode == 0


def test_on_windows_a_cmd_file_is_found_but_not_in_the_working_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("stallproxy.cli.run.sys", SimpleNamespace(platform="win32"))
    monkeypatch.chdir(tmp_path)
    (npm := tmp_path / "npm").mkdir()
    for path in (npm / "claude.CMD", tmp_path / "claude.CMD", tmp_path / "theirs.CMD"):
        path.touch()
    environ = {"PATH": os.pathsep.join([".", "", str(npm)])}
    for name in ("claude", "claude.CMD"):
        assert _with_program([name, "-p"], environ) == [str(npm / "claude.CMD"), "-p"]
    assert _with_program(["./theirs"], environ) == [str(tmp_path / "theirs.CMD")]
    with pytest.raises(FileNotFoundError):
        _with_program(["theirs"], environ)
