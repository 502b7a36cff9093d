"""A call under its clocks.

The clocks run only while a caller is waiting here, so a slow client pauses them by itself, and
aiohttp stops reading the socket once its buffer is full.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from stallproxy.dialects.shape import Head
from stallproxy.proxy.alarm import Alarm
from stallproxy.proxy.call import Call, Outgoing
from stallproxy.proxy.express import Express
from stallproxy.proxy.tape import Tape
from stallproxy.relay.clocks import Allowance, Clocks
from stallproxy.relay.endings import Ending, unreachable
from stallproxy.upstream.client import Upstream

T = TypeVar("T")


class Line:
    def __init__(
        self,
        upstream: Upstream,
        outgoing: Outgoing,
        clocks: Clocks,
        *,
        on_overdue: Callable[[Ending], None],
        on_quiet: Callable[[float, Allowance], None],
    ) -> None:
        self.size = 0
        self.whole = False
        """The body has been read to a clean end."""
        self.tap: Callable[[bytes], None] | None = None
        self.tape: Tape | None = None
        self._clocks = clocks
        self._on_overdue, self._on_quiet = on_overdue, on_quiet
        self._closed = self._handed_back = False
        self._express: Express | None = None
        self._crash: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._alarm = Alarm(self._look)
        self.call = Call(upstream, outgoing, on_life=self._heard, on_change=self._wake)

    async def head(self) -> Head | Ending | None:
        """The reply's head, or why there is none. None once the line is closed."""
        return await self._wait_for(self._take_head)

    async def read(self, express: Express | None = None) -> bytes | None:
        """Empty at the end of the body. None once the line is closed, or `express` hands back."""
        self._express = None if self.tape else express
        return await self._wait_for(self._take_body)

    def close(self) -> None:
        if self.tape:
            self.tape.read(self.call.take())
            self.tape.end(self.call.state)
        self._closed = True
        self.call.close()
        self._alarm.close()
        del self._on_overdue, self._on_quiet
        self._wake()

    def _take_head(self) -> Head | Ending | None:
        self.call.raise_if_crashed()
        if self.tape and self.call.head:
            self.tape.head(self.call.head)
        return self.call.failure or self.call.head

    def _take_body(self) -> bytes | None:
        if not (data := self.call.take()):
            self.whole = self.call.over and not self.call.broken
            return data if self.call.over else None
        self.size += len(data)
        if self.tape:
            self.tape.read(data)
        if self.tap:
            self.tap(data)
        return data

    async def _wait_for(self, take: Callable[[], T | None]) -> T | None:
        clocks = self._clocks
        if not self._closed:
            clocks.resume(monotonic())
            self._check_clocks()  # under a flood of keep-alives, the check below is never reached
        try:
            while not self._closed and not self._handed_back:
                if (found := take()) is not None:
                    return found
                self._waiter = asyncio.get_running_loop().create_future()
                self.call.divert(self._shortcut if self._express else None)
                self._look()
                await self._waiter
            if self._crash:
                raise self._crash
            return None
        finally:
            clocks.pause(monotonic())
            self.call.divert(None)
            self._express, self._handed_back = None, False

    def _look(self) -> None:
        """While a caller waits: check the clocks, and plan the next look."""
        if self._waiter is not None and not self._waiter.done():
            self._check_clocks()
            if not self._closed:
                clocks = self._clocks
                self._alarm.ring_by(min(clocks.next_check(), clocks.next_remark(monotonic())))

    def _check_clocks(self) -> None:
        clocks, now = self._clocks, monotonic()
        if clocks.remark(now):
            self._on_quiet(clocks.silence(now), clocks.allowances.silence)
        if ending := clocks.check(now):
            reached = self.call.reached
            self._on_overdue(
                ending if reached else unreachable("no connection in time", status=504)
            )

    def _heard(self) -> None:
        self._clocks.heard(monotonic())
        self._wake()

    def _shortcut(self, data: bytes) -> None:
        assert self._express is not None
        now = monotonic()
        self._clocks.heard(now)
        self.size += len(data)
        try:
            self._handed_back = not self._express.take(data, now)
        except Exception as error:  # raised here, it would close the socket and blame the upstream
            self._crash, self._handed_back = error, True
        if self._handed_back:
            self._wake()

    def _wake(self) -> None:
        self.call.divert(None)
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
