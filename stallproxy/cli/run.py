"""Run a command behind a proxy of its own. The command keeps the terminal and the exit status."""

import argparse
import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, TextIO

import platformdirs
from yarl import URL

from stallproxy.cli import loop
from stallproxy.cli.serve import racing_notice
from stallproxy.config.addresses import redact
from stallproxy.config.settings import Settings, SettingsError
from stallproxy.config.sources import Given, add_flags, gather
from stallproxy.server.proxy import Proxy
from stallproxy.trail.log import Log, log_record
from stallproxy.upstream.forwarding import public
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
    if "upstream" not in given.values:
        _infer_upstream(given, arguments.set_env, os.environ)
    settings = given.settings()
    given.print_warnings()
    with _log_file() as file:
        if sys.stderr.isatty():
            facts = [f"leads to {public(settings.upstream)}", f"logs to {file.name}"]
            facts += filter(None, [racing_notice(settings)])
            print(f"stallproxy: {', '.join(facts)}", file=sys.stderr)
        log = Log(level=settings.log_level, style=settings.log_format, stream=file)
        try:
            return loop.run(_run(command, arguments.set_env, settings, log), more_files=False)
        finally:
            log.close()


def _infer_upstream(given: Given, names: list[str], environ: Mapping[str, str]) -> None:
    """Every variable will lead to it, with that variable's key, so there is no guessing."""
    found = {name: environ[name] for name in ("OPENAI_BASE_URL", *names) if environ.get(name)}
    if len({value.rstrip("/").removesuffix("/v1") for value in found.values()}) > 1:
        raise SettingsError(f"upstream: {' and '.join(found)} differ: choose with --upstream")
    for source, value in list(found.items())[:1]:
        given.add("upstream", value, source)
        for name in set(names) - set(found):
            given.warnings.append(f"{name} and its key now lead to {redact(value)}, from {source}")


async def _run(command: list[str], names: list[str], settings: Settings, log: Log) -> int:
    proxy = Proxy(settings, on_record=log_record, environ=os.environ, log=log.outbox)
    try:
        environ = _environment(await proxy.start(), names, os.environ)
        try:
            child = subprocess.Popen(command, env=environ, close_fds=False)
        except OSError as error:
            print(f"stallproxy: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        _pass_signals_on(child)
        raise_file_limit()  # only now: a program that uses select() must not inherit it
        status = await asyncio.to_thread(child.wait)
        return 128 - status if status < 0 else status
    finally:
        await proxy.stop(drain=False)


def _environment(url: URL, names: list[str], environ: Mapping[str, str]) -> dict[str, str]:
    ours = {"OPENAI_BASE_URL": f"{url}/v1"} | dict.fromkeys(["STALLPROXY_URL", *names], str(url))
    if any(name.upper() in ("HTTP_PROXY", "ALL_PROXY") for name in environ):
        # Or the command would ask a corporate proxy for our loopback address.
        listed = environ.get("no_proxy") or environ.get("NO_PROXY")
        if listed != "*":
            ours["NO_PROXY"] = ours["no_proxy"] = ",".join(filter(None, [listed, url.host]))
    return {**environ, **ours}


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
        print(f"stallproxy: no log is kept: {error.filename}: {error.strerror}", file=sys.stderr)
        return Path(os.devnull).open("w")
