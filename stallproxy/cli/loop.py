"""The event loop and the signals, on whatever system this is."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from stallproxy.upstream.sockets import raise_file_limit

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T], *, more_files: bool = True) -> T:
    if more_files:
        raise_file_limit()
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


def on_signals(names: Iterable[str], callback: Callable[[signal.Signals], None]) -> None:
    """By name, since not every system has every signal."""
    loop = asyncio.get_running_loop()
    for number in filter(None, map(signal.Signals.__members__.get, names)):
        if number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:
            continue  # under nohup
        try:
            loop.add_signal_handler(number, callback, number)
        except NotImplementedError:  # Windows
            signal.signal(
                number, lambda n, _: loop.call_soon_threadsafe(callback, signal.Signals(n))
            )


def on_stop_signal(callback: Callable[[], None]) -> None:
    on_signals(["SIGINT", "SIGTERM", "SIGHUP"], lambda _: callback())
