"""The process's uptime, on which every timeout runs.

Only the event loop's own limit of 60 s on a TLS handshake still counts the time of a suspension.
"""

import asyncio
from time import monotonic
from typing import Any, Final

from stallproxy.config.units import OFF
from stallproxy.relay.uptime import TICK, Uptime

now: Final = Uptime(monotonic).now
"""It keeps pace with real time only while a `Ticker` runs."""


class Ticker:
    """Reads the clock at every tick, so that a quiet time is not taken for a suspension."""

    def __init__(self) -> None:
        self._tick()

    def stop(self) -> None:
        self._handle.cancel()

    def _tick(self) -> None:
        now()
        self._handle = asyncio.get_running_loop().call_later(TICK, self._tick)


class Timeout:
    """Like `asyncio.timeout`, whose own clock would run on through a suspension."""

    __slots__ = ("_due", "_handle", "_scope")

    def __init__(self, seconds: float) -> None:
        self._due = now() + seconds
        self._scope = asyncio.timeout(None)
        self._handle: asyncio.Handle | None = None

    async def __aenter__(self) -> None:
        await self._scope.__aenter__()
        if self._due != OFF:
            # Most waits are over at once, and those need no timer.
            self._handle = asyncio.get_running_loop().call_soon(self._look)

    async def __aexit__(self, *error: Any) -> None:
        if self._handle:
            self._handle.cancel()
        await self._scope.__aexit__(*error)

    def _look(self) -> None:
        loop = asyncio.get_running_loop()
        if (left := self._due - now()) > 0:
            self._handle = loop.call_later(left, self._look)
        else:
            self._scope.reschedule(loop.time())
