"""The same faults without and with the proxy, side by side. Needs no key and no network."""

import argparse
import asyncio
import logging
from time import monotonic
from typing import Final

import aiohttp
import structlog
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from yarl import URL

from stallproxy.cli import loop
from stallproxy.dialects.payload import decode_object, dig
from stallproxy.mock.faults import script_for
from stallproxy.mock.samples import TEXT
from stallproxy.mock.server import Mock
from stallproxy.proxy.server import Proxy
from stallproxy.settings import Settings

SHOWN: Final = (
    *("healthy", "stall", "stall-mid-frame", "no-headers", "keepalives"),
    *("truncate", "empty", "html"),
)
CLOCKS: Final = {"first_timeout": "1s", "gap_timeout": "1s", "progress_timeout": "2s"}
GIVE_UP: Final = 4.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(arguments: argparse.Namespace) -> int:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    console = Console(highlight=False)
    clocks = ", ".join(f"{name} {value}" for name, value in CLOCKS.items())
    console.print(
        f"A faulty mock, asked directly and through stallproxy with short clocks:\n{clocks}"
    )
    table = Table("Fault", "Without the proxy", "With it", box=box.SIMPLE_HEAD)
    for name, (direct, proxied) in zip(SHOWN, loop.run(_compare()), strict=True):
        table.add_row(name, direct, proxied)
    console.print(table)
    return 0


async def _compare() -> list[tuple[Text, Text]]:
    mock = Mock(script_for)
    direct = await mock.start()
    settings = Settings.model_validate({"upstream": direct, "port": 0, **CLOCKS})
    proxy = Proxy(settings, on_record=lambda _: None, environ={})
    proxied = await proxy.start()
    async with aiohttp.ClientSession() as session:
        rows = await asyncio.gather(
            *(
                asyncio.gather(_ask(session, direct, name), _ask(session, proxied, name))
                for name in SHOWN
            )
        )
    await proxy.stop()
    await mock.stop()
    return rows


async def _ask(session: aiohttp.ClientSession, base: URL, model: str) -> Text:
    """What a client that reads as the SDKs do would make of the reply."""
    began, request = monotonic(), {"model": model, "stream": True, "messages": []}
    try:
        async with (
            asyncio.timeout(GIVE_UP),
            session.post(base / "v1/chat/completions", json=request) as response,
        ):
            body = await response.read()
    except TimeoutError:
        return Text(f"hangs (gave up at {GIVE_UP:g} s)", "red")
    events = [decode_object(line.removeprefix(b"data:")) for line in body.splitlines()]
    took = f"{monotonic() - began:.1f} s"
    if fault := next(filter(None, (dig(e, "error", "stallproxy", "fault") for e in events)), None):
        return Text(f"error in {took}: {fault}", "yellow")
    choices = [choice for event in events for choice in dig(event, "choices") or ()]
    text = "".join(dig(choice, "delta", "content") or "" for choice in choices)
    if text == TEXT:
        return Text(f"whole answer in {took}", "green")
    return Text(f"{'half an' if text else 'no'} answer, no error", "red")
