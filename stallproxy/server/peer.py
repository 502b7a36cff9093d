"""A client's connection: its flow control, and `client_timeout`."""

import asyncio
from collections.abc import Callable
from typing import cast

import structlog

from stallproxy.server.timer import Timer
from stallproxy.upstream import clock, sockets


class Peer(sockets.Front, asyncio.Protocol):
    """Stands in front of aiohttp's protocol, and drops a client that neither sends nor reads."""

    def __init__(self, behind: asyncio.Protocol, timeout: float) -> None:
        super().__init__(behind)
        self.on_paused: Callable[[bool], None] | None = None
        self.request_id: str | None = None
        self._timeout, self._timer = timeout, Timer(self._check)
        self._is_handled = False
        self._moved_at, self._unsent = 0.0, -1

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.behind.connection_made(transport)
        self._await_headers()

    def data_received(self, data: bytes) -> None:
        if not self._is_handled:
            self._await_headers()
        self.behind.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.close()
        self.behind.connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.watch_backlog()
        if self.on_paused:
            self.on_paused(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._timer.cancel()
        if self.on_paused:
            self.on_paused(False)

    def set_handled(self, handled: bool) -> None:
        """Say that a request's headers are in, or that its reply is over."""
        self._is_handled, self.on_paused = handled, None
        self._timer.cancel()

    def watch_backlog(self) -> None:
        """A timeout around the write would take a slow reader for a dead one."""
        self._unsent = -1
        self._timer.fire_by(clock.now() + min(self._timeout / 10, 1.0))

    def _await_headers(self) -> None:
        self._moved_at = clock.now()
        self._timer.fire_by(self._moved_at + self._timeout)

    def _check(self) -> None:
        now = clock.now()
        if self._is_handled and self._unsent != (unsent := sockets.unsent(self.transport)):
            self._moved_at, self._unsent = now, unsent
        if now < (due := self._moved_at + self._timeout):
            look_again = now + min(self._timeout / 10, 1.0)
            return self._timer.fire_by(look_again if self._is_handled else due)
        if self._is_handled:
            event = "dropped a client that took nothing for client_timeout"
            structlog.get_logger().warning(event, request_id=self.request_id)
        return sockets.reset(self.transport)
