"""Dropping a client that takes no more bytes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import structlog

from stallproxy.proxy.alarm import Alarm
from stallproxy.upstream import sockets


@contextmanager
def dropping_if_stuck(
    transport: asyncio.Transport, timeout: float, request_id: str
) -> Iterator[None]:
    """Watches the backlog. A timeout around the write would take a slow reader for a dead one."""
    unsent, moved_at, interval = -1, 0.0, min(timeout / 10, 1.0)

    def look() -> None:
        nonlocal unsent, moved_at
        if unsent != (unsent := sockets.unsent(transport)):
            moved_at = monotonic()
        if monotonic() - moved_at < timeout:
            alarm.ring_by(monotonic() + interval)
        else:
            event = "dropped a client that took nothing for client_timeout"
            structlog.get_logger().warning(event, request_id=request_id)
            sockets.reset(transport)

    alarm = Alarm(look)
    alarm.ring_by(monotonic() + interval)
    try:
        yield
    finally:
        alarm.close()
