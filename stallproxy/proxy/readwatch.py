"""Dropping a client that takes no more bytes."""

import asyncio
from time import monotonic

import structlog

from stallproxy.proxy import sockets


class ReadWatch:
    """Looks at a client's backlog now and then, for as long as there is one.

    A timeout around the write would not do: it takes a slow reader for a dead one. And this
    outlives the reply, because `close()` waits for ever on a backlog.
    """

    def __init__(self, transport: asyncio.Transport, timeout: float, request_id: str) -> None:
        self._transport, self._timeout, self._request_id = transport, timeout, request_id
        self._watching = False
        self._unsent, self._moved_at = 0, 0.0

    def start(self) -> None:
        if not self._watching:
            self._watching, self._unsent = True, -1
            self._look()

    def _look(self) -> None:
        if not self._transport.get_write_buffer_size():
            self._watching = False
            return
        unsent, now = sockets.unsent(self._transport), monotonic()
        if unsent != self._unsent:
            self._unsent, self._moved_at = unsent, now
        if now - self._moved_at < self._timeout:
            asyncio.get_running_loop().call_later(min(self._timeout / 10, 1.0), self._look)
        else:
            event = "dropped a client that took nothing for client_timeout"
            structlog.get_logger().warning(event, request_id=self._request_id)
            sockets.reset(self._transport)
