"""A bare aiohttp server on a port: no router, which would normalise paths."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Any

from aiohttp import web
from yarl import URL

from stallproxy.config.settings import SettingsError


class Listening:
    def __init__(
        self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], **options: Any
    ) -> None:
        # Without handler_cancellation, a handler and its upstream would outlive their client.
        self._server = web.Server(handler, handler_cancellation=True, access_log=None, **options)
        self._listener: asyncio.Server | None = None

    async def start(self, host: str, port: int, tls: SSLContext | None = None) -> URL:
        """The URL at which a client on this machine reaches it."""
        loop, host = asyncio.get_running_loop(), host.strip("[]")
        try:
            self._listener = await loop.create_server(
                self._server, host, port, backlog=4096, ssl=tls
            )
        except (OSError, UnicodeError) as error:
            raise SettingsError(_cannot_listen(error, host, port)) from None
        address, port = self._listener.sockets[0].getsockname()[:2]
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        return URL.build(scheme="https" if tls else "http", host=address, port=port)

    def stop_accepting(self) -> None:
        if self._listener is not None:
            self._listener.close()

    async def close(self) -> None:
        self.stop_accepting()
        for connection in self._server.connections:
            if connection.transport is not None:
                connection.transport.abort()  # a close would wait for a client that doesn't read
        await asyncio.sleep(0)
        await self._server.shutdown(0.1)


def _cannot_listen(error: Exception, host: str, port: int) -> str:
    code = None if isinstance(error, socket.gaierror) else getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return f"port: {host}:{port} is in use: stop what listens there, or pass another --port"
    if code == errno.EACCES:
        return f"port: this user may not listen on {port}: pass a --port above 1023"
    return f"host: cannot listen on {host!r}: give an address of this machine, such as 127.0.0.1"
