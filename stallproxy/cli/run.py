"""Run a command behind a proxy of its own. The command keeps the terminal and the exit status.

codex, claude, gemini, qwen, opencode and aider need no option: stallproxy run -- claude
"""

import argparse
import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Final, TextIO

import platformdirs

from stallproxy.cli import loop
from stallproxy.cli.agents.launch import Launch
from stallproxy.cli.serve import racing_notice
from stallproxy.cli.wiring import RECIPES, Wiring, plan
from stallproxy.config.settings import SettingsError, expanded
from stallproxy.config.sources import add_flags, gather
from stallproxy.server.proxy import Proxy
from stallproxy.trail.log import Log, log_record
from stallproxy.trail.record import Outcome, Record
from stallproxy.upstream.sockets import raise_file_limit

_MAX_LOG_SIZE: Final = 16 * 2**20
# Unless by flag: those in the environment are the standing proxy's.
_FOR_ONE_COMMAND: Final = {"host": "127.0.0.1", "port": "0", "token": ""}
_FROM_THE_KEYBOARD: Final = ("SIGINT", "SIGQUIT")
_PASSED_ON: Final = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "--set-env",
        action="append",
        default=[],
        metavar="NAME",
        help="point this variable, such as ANTHROPIC_BASE_URL, at the proxy's bare URL too",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise SettingsError(
            "run: give the command after --, as in: stallproxy run -- python app.py"
        )
    if not all(re.fullmatch(r"\w+", name) for name in arguments.set_env):
        raise SettingsError("--set-env: give only a variable's name, such as ANTHROPIC_BASE_URL")
    given = gather(arguments, os.environ, Path(".env"))
    for name, value in _FOR_ONE_COMMAND.items():
        if not getattr(arguments, name):
            given.values.pop(name, None)
            given.add(name, value, "run")
    given.distrust_dotenv()
    launch = Launch(command, dict(os.environ), Path.cwd(), expanded(Path("~")))
    wiring = plan(given, launch, arguments.set_env)
    settings = wiring.config.settings
    with _log_file() as file:
        _introduce(wiring, file.name)
        given.print_warnings()
        log = Log(level=settings.log_level, style=settings.log_format, stream=file)
        try:
            return loop.run(_run(launch, wiring, log), more_files=False)
        finally:
            log.close()


def _introduce(wiring: Wiring, log_path: str) -> None:
    """A script hears only of what may cost money, or what the user did not choose."""
    notices = ["uses the profile agent"] if wiring.chose_profile else []
    notices += filter(None, [racing_notice(*wiring.config.upstreams.values())])
    if notices or sys.stderr.isatty():
        leads = [f"leads to {' and '.join(wiring.destinations())}"] if wiring.leads else []
        _say(", ".join([*leads, f"logs to {log_path}", *notices]))


async def _run(launch: Launch, wiring: Wiring, log: Log) -> int:
    outcomes: Counter[Outcome] = Counter()

    def on_record(record: Record) -> None:
        log_record(record)
        # Codex asks for a WebSocket before each real request.
        if record.status != HTTPStatus.UPGRADE_REQUIRED:
            outcomes[record.outcome] += 1

    proxy = Proxy(wiring.config, on_record=on_record, environ=os.environ, log=log.outbox)
    try:
        wiring.connect(launch, await proxy.start())
        try:
            argv = _with_program(launch.argv)
            child = subprocess.Popen(argv, env=launch.environ, close_fds=False)
        except OSError as error:
            _say(f"cannot run {launch.argv[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        _pass_signals_on(child)
        raise_file_limit()  # only now: a program that uses select() must not inherit it
        status = await asyncio.to_thread(child.wait)
    finally:
        await proxy.stop(drain=False)
    _sum_up(outcomes)
    return 128 - status if status < 0 else status


def _with_program(argv: list[str]) -> list[str]:
    """Windows itself looks only for an `.exe`, and npm installs agents as `.cmd` files."""
    found = shutil.which(argv[0]) if sys.platform == "win32" else None
    return [found or argv[0], *argv[1:]]


def _sum_up(outcomes: Counter[Outcome]) -> None:
    requests, mended = outcomes.total(), outcomes[Outcome.RECOVERED]
    if not requests:
        _say(f"no request came through the proxy, so nothing was watched. {RECIPES}")
    elif sys.stderr.isatty():
        faults = mended + outcomes[Outcome.FAILED]
        _say(f"{requests} request{'s' * (requests != 1)}, {faults} with a fault, {mended} mended")


def _say(line: str) -> None:
    with suppress(OSError):  # A terminal that has gone must not change the exit status.
        print(f"stallproxy: {line}", file=sys.stderr, flush=True)


def _pass_signals_on(child: subprocess.Popen[bytes]) -> None:
    def pass_on(number: signal.Signals) -> None:
        # A terminal signals the child too, and a second Ctrl-C often means "quit now".
        if number.name not in _FROM_THE_KEYBOARD or not _in_foreground():
            child.send_signal(number)

    loop.on_signals(_PASSED_ON, pass_on)


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _log_file() -> TextIO:
    try:
        path = (
            platformdirs.user_log_path("stallproxy", appauthor=False, ensure_exists=True)
            / "run.log"
        )
        with suppress(OSError):
            if path.stat().st_size > _MAX_LOG_SIZE:
                path.replace(path.with_suffix(".log.old"))
        return path.open("a")
    except OSError as error:
        _say(f"no log is kept: {error.filename}: {error.strerror}")
        return Path(os.devnull).open("w")
