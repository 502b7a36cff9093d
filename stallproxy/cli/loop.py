"""The event loop and the signals, on whatever system this is."""

import asyncio
import signal
from collections.abc import Callable, Collection, Coroutine
from typing import Any, TypeVar

from stallproxy.upstream.sockets import raise_file_limit

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    raise_file_limit()
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


def signals(names: Collection[str]) -> list[signal.Signals]:
    """Those of these that this system has. Under nohup, SIGHUP stays ignored."""
    found = [each for each in signal.Signals if each.name in names]
    return [each for each in found if not _is_nohup(each)]


def on_stop_signal(callback: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in signals(["SIGINT", "SIGTERM", "SIGHUP"]):
        try:
            loop.add_signal_handler(number, callback)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))


def _is_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN
