"""The event loop and the signals, on whatever system this is."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from stallproxy.proxy.sockets import raise_file_limit

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    raise_file_limit()
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


def on_stop_signal(callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, callback)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
