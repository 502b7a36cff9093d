"""The client sessions, with each of aiohttp's defaults that would break a proxy turned off."""

import asyncio
import functools
import math
import ssl
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Final, Protocol
from urllib import request as urllib_request

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from stallproxy.config.addresses import is_loopback
from stallproxy.config.settings import Settings, SettingsError
from stallproxy.config.units import OFF
from stallproxy.proxy.express import unchunk
from stallproxy.upstream import sockets
from stallproxy.upstream.forwarding import MAX_FIELD_SIZE, MAX_FIELDS

# aiohttp sweeps its pool this often, so an idle connection is gone within twice as long.
POOL_IDLE: Final = 7.0
READ_BUFFER: Final = 2**16


class Listener(Protocol):
    def connected(self, wire: "Wire") -> None: ...
    def heard(self) -> None: ...
    def lost(self, error: BaseException | None) -> None: ...


listener: Final[ContextVar[Listener]] = ContextVar("listener")
"""Who is told about the connection of a request made in this context."""


class Wire(ResponseHandler):
    """aiohttp's protocol, telling of every byte and of the close.

    Its body reader tells neither: headers and chunk sizes never reach it, and bad chunk framing
    closes the socket and leaves it waiting.
    """

    listener: Listener | None = None
    requests = 0
    shortcut: Callable[[bytes], None] | None = None
    """Takes the body of a read that the parser need not see."""
    _between_chunks = False

    def data_received(self, data: bytes) -> None:
        body = unchunk(data)
        if body and self._between_chunks and self.shortcut is not None:
            return self.shortcut(body)
        payload = self._payload
        before = payload.total_bytes if payload else 0
        super().data_received(data)
        if self._payload is not payload:  # a reply began
            body, before = unchunk(data.partition(b"\r\n\r\n")[2]), 0
        # If the parser found the same body in this read, it stands where the read ends.
        parsed = self._payload.total_bytes - before if self._payload else 0
        self._between_chunks = 0 < len(body) == parsed
        if data and self.listener is not None:
            self.listener.heard()
        return None

    def connection_lost(self, exc: BaseException | None) -> None:
        in_mid_body = self._payload is not None and not self._payload.is_eof()
        super().connection_lost(exc)
        if self.listener is not None:
            self.listener.lost(exc if in_mid_body else None)

    def pause_reading(self) -> None:
        # Only the socket. If the parser paused too, a close would lose the bytes it had put aside.
        self._reading_paused = True
        self._pause_transport_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused:
            super().resume_reading(resume_parser=False)

    def close(self) -> None:
        # A polite close waits for a frozen peer's TLS goodbye, or for it to take the upload.
        if self._payload is not None and self._payload.is_eof():
            self.abort()
        else:
            self.reset()

    def reset(self) -> None:
        if self.transport is not None:
            sockets.reset(self.transport)
        self.abort()


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, socket_factory=sockets.keepalive_socket, **options)
        wire: type[ResponseHandler] = Wire
        self._factory = functools.partial(wire, loop=asyncio.get_running_loop())

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        assert isinstance(connection.protocol, Wire)
        connection.protocol.requests += 1
        if limit := getattr(connection.transport, "set_read_buffer_limits", None):
            # A paused TLS transport would read on, see the close, and drop what it had put aside.
            limit(1)
        listener.get().connected(connection.protocol)
        return connection


class Upstream:
    """Two sessions, because a stale pooled socket looks the same as a server that read the
    request and then died. Only what is safe to send twice may use the pool.
    """

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.in_container = "container" in environ or Path("/.dockerenv").exists()
        self._proxies = _proxies(environ)
        urls = [settings.upstream, *(each.url for each in settings.fallbacks or ())]
        urls += filter(None, [self.proxy_for(url) for url in urls])  # a bad one stops start-up
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if any(url.scheme == "https" for url in urls):
            trust = ssl.create_default_context()  # slow, since it reads the trust store
            trust.set_alpn_protocols(["http/1.1"])
        if settings.ca_bundle:
            trust.load_verify_locations(settings.ca_bundle)
        self.pooled = _session(_Connector(ssl=trust, keepalive_timeout=POOL_IDLE), settings)
        self.fresh = _session(_Connector(ssl=trust, force_close=True), settings)

    def proxy_for(self, url: URL) -> URL | None:
        """By hand, since aiohttp's `trust_env` would also read `.netrc`."""
        address = self._proxies.get(url.scheme)
        if not address or is_loopback(url.host or ""):
            return None
        bypass = urllib_request.proxy_bypass_environment  # type: ignore[attr-defined]
        if bypass(f"{url.host}:{url.port}", self._proxies):
            return None
        try:
            proxy = URL(address if "://" in address else f"http://{address}")
        except ValueError:
            proxy = URL()
        if proxy.scheme not in ("http", "https") or not proxy.host:
            raise SettingsError(
                f"{url.scheme.upper()}_PROXY: write an http:// or https:// URL, "
                f"or add {url.host} to NO_PROXY"
            )
        return proxy

    async def close(self) -> None:
        await self.pooled.close()
        await self.fresh.close()


def take_buffered(response: aiohttp.ClientResponse) -> bytes:
    """After a reset, the public reads raise before they give what is buffered."""
    return b"" if response.content.at_eof() else response.content._read_nowait(-1)


def _proxies(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        scheme: environ.get(f"{scheme}_proxy") or environ.get(f"{scheme.upper()}_PROXY", "")
        for scheme in ("http", "https", "no")
    }


def _session(connector: _Connector, settings: Settings) -> aiohttp.ClientSession:
    connect = None if settings.connect_timeout == OFF else settings.connect_timeout
    session = aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, connect=connect, ceil_threshold=math.inf),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        auto_decompress=False,
        read_bufsize=READ_BUFFER,
        max_line_size=MAX_FIELD_SIZE,
        max_field_size=MAX_FIELD_SIZE,
        max_headers=MAX_FIELDS,
    )
    session._retry_connection = False  # it would resend a PUT or DELETE that the server has read
    return session
