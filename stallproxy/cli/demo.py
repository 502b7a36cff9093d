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
from stallproxy.config.upstreams import Config
from stallproxy.mock.client import Got, Result, ask
from stallproxy.mock.faults import Faults
from stallproxy.mock.server import Mock
from stallproxy.server.proxy import Proxy
from stallproxy.trail.record import Outcome, Record

_RACED: Final = {"Race-After": "500ms", "Gap-Timeout": "3m", "Progress-Timeout": "15m"}
# Each fault, with the X-Stallproxy headers that it is asked with.
SHOWN: Final[dict[str, dict[str, str]]] = {
    **{name: {} for name in ("healthy", "empty-once", "no-headers-once")},
    "stall-once": {"Hold": "all"},
    **{name: {} for name in ("stall", "stall-mid-frame", "no-headers", "keepalives")},
    **{name: {} for name in ("truncate", "empty", "html")},
    "long-think": _RACED,
    "stall-in-reasoning-once": _RACED,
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
        collapse_padding=True,
    )
    for (name, asked), cells in zip(SHOWN.items(), loop.run(_compare()), strict=True):
        note = "*" if asked is _RACED else " (hold=all)" * ("Hold" in asked)
        table.add_row(name + note, *cells)
    console.print(table)
    console.print("* These are raced: gap_timeout is the usual 3m, and race_after is 500ms.")
    return 0


async def _compare() -> list[list[Text]]:
    records: list[Record] = []
    mock = Mock(Faults())
    direct = await mock.start()
    given = {"upstream": direct, "port": 0, "trail": "off", "race_after": "500ms"}
    settings = Settings.model_validate(given | CLOCKS)
    proxy = Proxy(Config.of(settings), on_record=records.append, environ={})
    bases = (direct, await proxy.start())

    async def row(name: str, asked: dict[str, str]) -> list[Result]:
        asked = {"Race-After": "off"} | asked
        headers = {f"X-Stallproxy-{setting}": value for setting, value in asked.items()}
        asking = (ask(session, base, name, give_up=GIVE_UP, headers=headers) for base in bases)
        return await asyncio.gather(*asking)

    async with aiohttp.ClientSession() as session:
        rows = await asyncio.gather(*(row(name, asked) for name, asked in SHOWN.items()))
    await proxy.stop()
    await mock.stop()
    mended = {each.request_id for each in records if each.outcome is Outcome.RECOVERED}
    return [[_describe(each, each.request_id in mended) for each in row] for row in rows]


def _describe(result: Result, mended: bool) -> Text:
    took = f"{result.seconds:.1f} s"
    match result.got:
        case Got.WHOLE:
            return Text(f"{'recovered' if mended else result.got} in {took}", "green")
        case Got.ERROR:
            return Text(f"{result.fault} error in {took}", "yellow")
        case Got.HANG:
            return Text(f"hangs (gave up at {GIVE_UP:g} s)", "red")
    return Text(result.got, "red")
