"""The same faults without and with the proxy, side by side. Needs no key and no network."""

import argparse
import asyncio
import logging
from typing import Final

import aiohttp
import structlog
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stallproxy.cli import loop
from stallproxy.config.settings import Settings
from stallproxy.mock.client import Got, Result, ask
from stallproxy.mock.faults import Faults
from stallproxy.mock.server import Mock
from stallproxy.server.proxy import Proxy

# Each fault, with the hold that it is asked with.
SHOWN: Final = {
    **dict.fromkeys(("healthy", "empty-once", "no-headers-once"), "start"),
    "stall-once": "all",
    **dict.fromkeys(("stall", "stall-mid-frame", "no-headers", "keepalives"), "start"),
    **dict.fromkeys(("truncate", "empty", "html"), "start"),
}
CLOCKS: Final = {
    "first_timeout": "1s",
    "gap_timeout": "1s",
    "progress_timeout": "2s",
    "backoff": "100ms",
}
GIVE_UP: Final = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(arguments: argparse.Namespace) -> int:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    console = Console(highlight=False)
    clocks = ", ".join(f"{name} {value}" for name, value in CLOCKS.items())
    console.print(
        f"A faulty mock, asked directly and through stallproxy with short clocks:\n{clocks}"
    )
    table = Table(
        "Fault",
        "Without the proxy",
        "With it",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for (name, hold), results in zip(SHOWN.items(), loop.run(_compare()), strict=True):
        table.add_row(name + " (hold=all)" * (hold == "all"), *map(_describe, results))
    console.print(table)
    return 0


async def _compare() -> list[list[Result]]:
    mock = Mock(Faults())
    direct = await mock.start()
    settings = Settings.model_validate({"upstream": direct, "port": 0, "trail": "off", **CLOCKS})
    proxy = Proxy(settings, on_record=lambda _: None, environ={})
    bases = (direct, await proxy.start())

    async def row(name: str, hold: str) -> list[Result]:
        headers = {"X-Stallproxy-Hold": hold}
        asking = (ask(session, base, name, give_up=GIVE_UP, headers=headers) for base in bases)
        return await asyncio.gather(*asking)

    async with aiohttp.ClientSession() as session:
        rows = await asyncio.gather(*(row(name, hold) for name, hold in SHOWN.items()))
    await proxy.stop()
    await mock.stop()
    return rows


def _describe(result: Result) -> Text:
    took = f"{result.seconds:.1f} s"
    match result.got:
        case Got.WHOLE:
            return Text(f"{'recovered' if result.attempts > 1 else result.got} in {took}", "green")
        case Got.ERROR:
            return Text(f"error in {took}: {result.fault}", "yellow")
        case Got.HANG:
            return Text(f"hangs (gave up at {GIVE_UP:g} s)", "red")
    return Text(result.got, "red")
