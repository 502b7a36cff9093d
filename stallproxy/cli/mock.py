"""A faulty upstream to try clients against. The model name picks the fault."""

import argparse
import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from stallproxy.cli import loop
from stallproxy.config.settings import SettingsError
from stallproxy.mock.faults import FAULTS, ONCE, Faults
from stallproxy.mock.replay import replay
from stallproxy.mock.samples import PATHS
from stallproxy.mock.server import Mock, Step, Visit
from stallproxy.trail.capture import Capture, CaptureError, load
from stallproxy.trail.record import printable


def _table(title: str, rows: dict[str, str]) -> str:
    return "\n".join([title, *(f"  {name:22}{value}" for name, value in rows.items())])


_SUFFIX = {f"NAME{ONCE}": "that fault, then a whole answer, in turn"}
_LISTING = "\n\n".join(
    [
        _table("Dialects:", PATHS),
        _table("Models (in the body, or as ?model=NAME):", FAULTS | _SUFFIX),
    ]
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _LISTING
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=port, default=8485, help="default: %(default)s")
    parser.add_argument(
        "--replay", type=Path, metavar="FILE", help="play a capture to every request"
    )


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


def main(arguments: argparse.Namespace) -> int:
    about = _LISTING
    script_for: Callable[[Visit], Iterable[Step]] = Faults()
    if arguments.replay:
        capture = _load(arguments.replay)
        script_for = partial(replay, capture)
        about = printable(
            f"Every request gets the fault {capture.about.fault} of {capture.about.path}"
        )
    loop.run(_serve(script_for, about, arguments.host, arguments.port))
    return 0


def _load(path: Path) -> Capture:
    try:
        return load(path)
    except CaptureError as error:
        raise SettingsError(f"--replay: {error}") from None


async def _serve(
    script_for: Callable[[Visit], Iterable[Step]], about: str, host: str, port: int
) -> None:
    mock, stopping = Mock(script_for), asyncio.Event()
    loop.on_stop_signal(stopping.set)
    url = await mock.start(host, port)
    print(f"A mock upstream is at {url}/v1\n\n{about}", flush=True)
    await stopping.wait()
    await mock.stop()
