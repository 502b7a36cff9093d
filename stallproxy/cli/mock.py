"""A faulty upstream to try clients against. The model name picks the fault."""

import argparse
import asyncio

from stallproxy.cli import loop
from stallproxy.mock.faults import FAULTS, ONCE, Faults
from stallproxy.mock.samples import PATHS
from stallproxy.mock.server import Mock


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


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


def main(arguments: argparse.Namespace) -> int:
    loop.run(_serve(arguments.host, arguments.port))
    return 0


async def _serve(host: str, port: int) -> None:
    mock, stopping = Mock(Faults()), asyncio.Event()
    loop.on_stop_signal(stopping.set)
    url = await mock.start(host, port)
    print(f"A mock upstream is at {url}/v1\n\n{_LISTING}", flush=True)
    await stopping.wait()
    await mock.stop()
