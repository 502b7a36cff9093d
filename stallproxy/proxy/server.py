"""The listening socket, the proxy's own routes, and the drain at shutdown."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Final

from aiohttp import web
from yarl import URL

from stallproxy import __version__
from stallproxy.proxy.exchange import Exchange
from stallproxy.proxy.forwarding import MAX_FIELD_SIZE, MAX_FIELDS
from stallproxy.proxy.listening import Listening
from stallproxy.proxy.shared import Shared
from stallproxy.settings import Settings
from stallproxy.trail.record import Record
from stallproxy.units import OFF
from stallproxy.watch.endings import SHUTDOWN

OWN_PREFIX: Final = "/_stallproxy/"
_LAST_WORDS: Final = 1.0


class Proxy:
    """Create it on the running loop."""

    def __init__(
        self,
        settings: Settings,
        *,
        on_record: Callable[[Record], None],
        environ: Mapping[str, str],
    ) -> None:
        self._settings = settings
        self._on_record = on_record
        self._shared = Shared(settings, environ)
        self._open: set[Exchange] = set()
        self._idle = asyncio.Event()
        self._idle.set()
        self._draining = False
        self._listening = Listening(
            self._handle,
            auto_decompress=False,
            max_line_size=MAX_FIELD_SIZE,
            max_field_size=MAX_FIELD_SIZE,
            max_headers=MAX_FIELDS,
        )

    async def start(self) -> URL:
        return await self._listening.start(self._settings.host, self._settings.port)

    async def stop(self) -> None:
        """Let open streams finish, and tell those that don't why they end."""
        # aiohttp's own shutdown would close the sockets before a last frame could go.
        self._draining = True
        self._listening.stop_accepting()
        drain = self._settings.drain_timeout
        await self._until_idle(None if drain == OFF else drain)
        self.interrupt()
        await self._until_idle(_LAST_WORDS)
        await self._listening.close()
        await self._shared.upstream.close()

    def interrupt(self) -> None:
        for exchange in self._open:
            exchange.interrupt(SHUTDOWN)

    async def _until_idle(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if f"{http.path}/".startswith(OWN_PREFIX):
            return self._own_route(http)
        exchange = Exchange(http, self._shared)
        if self._draining:  # on a connection that was already open
            exchange.interrupt(SHUTDOWN)
        self._open.add(exchange)
        self._idle.clear()
        try:
            await exchange.run()
        finally:
            self._on_record(exchange.record())
            self._open.discard(exchange)
            if not self._open:
                self._idle.set()
        return exchange.downstream.reply

    def _own_route(self, http: web.BaseRequest) -> web.Response:
        headers = {"X-Stallproxy-Request-Id": secrets.token_hex(8), "X-Stallproxy-Attempts": "0"}
        if http.path == f"{OWN_PREFIX}health":
            return web.json_response({"status": "ok", "version": __version__}, headers=headers)
        error = {"message": f"stallproxy: no such route; try {OWN_PREFIX}health"}
        return web.json_response({"error": error}, status=404, headers=headers)
