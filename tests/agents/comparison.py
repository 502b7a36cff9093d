"""One turn taken twice, without `run` and with it, as the provider sees it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from difflib import unified_diff

from tests.agents.agents import KEY
from tests.agents.desk import RUN, Turn

# These describe one connection or its framing, and a proxy may choose its own.
OF_THE_HOP = ("connection", "keep-alive", "content-length", "transfer-encoding")
# The proxy asks for a stream that it can read as it comes.
OF_THE_HOP += ("accept-encoding",)
IDS_AND_TIMES = re.compile(
    "|".join(
        [
            r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            r"[0-9a-f]{16,}",
            r"ses_\w{26}",
            r"\d{4}-\d\d-\d\dT[\d:.]+",
            r"1\d{9}(\d{3}|\.\d+)?",
            r"cch=\w+",  # Claude Code's hash of the body, ids included.
            r"Chunk ID: \w+",
            r"Wall time:? [\d.]+",
            r"Bash=\d+",
            r"PGID: \d+",
        ]
    )
)


def blank(text):
    return IDS_AND_TIMES.sub("…", text)


def facts(place, value):
    """A line for each line of each value, so that a difference names its place."""
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        return [fact for key in sorted(value) for fact in facts(f"{place}.{key}", value[key])]
    return [blank(f"{place}: {line}") for line in str(value).split("\n")]


def describe(request):
    http = request.http
    headers = {name.lower(): ", ".join(http.headers.getall(name)) for name in http.headers}
    for name in OF_THE_HOP:
        headers.pop(name, None)
    target = f"{http.method} {http.raw_path}"
    return [target, *facts("header", headers), *facts("body", json.loads(request.body))]


def carries_the_key(request):
    return KEY in " ".join([request.http.raw_path, *request.http.headers.values()])


def is_left_out(request):
    """The two requests that a provider gets only from a bare agent."""
    http = request.http
    # The proxy refuses it, so that Codex streams over HTTP, which can be watched.
    is_codexs_socket = "Upgrade" in http.headers and http.path.endswith("/responses")
    # Claude Code opens a connection ahead of time with it, but not behind any proxy.
    is_claudes_hello = (http.method, http.path) == ("HEAD", "/api/hello")
    return is_codexs_socket or is_claudes_hello


@dataclass
class Side:
    turn: Turn
    requests: list
    """Every request that reached any host."""

    @property
    def of_the_turn(self):
        return [request for request in self.requests if request.step]

    @property
    def hosts_with_the_key(self):
        return {request.http.host for request in self.requests if carries_the_key(request)}

    @property
    def errands(self):
        """What it asked for besides the turn, such as its account's settings."""
        return {
            (each.http.method, each.http.host, blank(each.http.path), carries_the_key(each))
            for each in self.requests
            if not each.step and not is_left_out(each)
        }


async def take_turn(desk, model, setup, *wrapper):
    model.requests.clear()
    turn = await desk.turn(setup, *wrapper)
    if setup.has_terminal:
        turn.errors = await desk.leave()
    return Side(turn, list(model.requests))


async def compare(desk, model, setup, tool_runs=1, is_watched=True):
    """Check that `run` watched the turn and changed nothing. Return both sides."""
    bare = await take_turn(desk, model, setup)
    bare.turn.check(tool_runs)
    await desk.clear()
    wrapped = await take_turn(desk, model, setup, *RUN, "--")
    wrapped.turn.check(tool_runs)
    check_same(bare, wrapped)
    if is_watched:
        await check_watched(desk, wrapped)
    return bare, wrapped


def check_same(bare, wrapped):
    for expected, seen in zip(bare.of_the_turn, wrapped.of_the_turn, strict=True):
        changes = list(unified_diff(describe(expected), describe(seen), "bare", "run", n=0))
        assert not changes, "\n".join(changes[:40])
    assert wrapped.hosts_with_the_key == bare.hosts_with_the_key
    assert wrapped.errands == bare.errands


async def check_watched(desk, side):
    paths = [request.http.path for request in side.of_the_turn]
    records = await desk.records()
    watched = [each for each in records if each["path"] in paths and each["outcome"] == "ok"]
    assert len(watched) >= len(paths), f"{records}\n{side.turn.errors}"
