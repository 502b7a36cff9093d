"""The client sessions, with each of aiohttp's defaults that would break a proxy turned off."""

import asyncio
import inspect
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Final, Protocol
from urllib import request as urllib_request

import aiohttp
import truststore
from yarl import URL

from stallproxy.config.addresses import is_loopback
from stallproxy.config.settings import SettingsError
from stallproxy.config.units import OFF
from stallproxy.config.upstreams import Config
from stallproxy.upstream import clock, sockets
from stallproxy.upstream.forwarding import MAX_FIELD_SIZE, MAX_FIELDS
from stallproxy.upstream.targets import Outgoing

# aiohttp sweeps its pool this often, so an idle connection is gone within twice as long.
POOL_IDLE: Final = 7.0
# It is far above any one read, so that aiohttp never pauses its parser with bytes put aside.
READ_BUFFER: Final = 2**20
# It takes all that TLS can decrypt from one read of 256 KiB, so that nothing is left behind there.
_SCRATCH_SIZE: Final = 2**18 + 2**16
_NO_TIMEOUT: Final = aiohttp.ClientTimeout(total=None)


class NoReplyError(Exception):
    """Wraps aiohttp's error, on which it would resend a PUT or DELETE that the server has read."""


class Listener(Protocol):
    def connected(self, tap: "Tap") -> None: ...
    def received(self) -> None: ...
    def lost(self, error: BaseException | None) -> None: ...


listener: Final[ContextVar[Listener]] = ContextVar("listener")
"""Who is told about the connection of a request that is made in this context."""


class Tap(sockets.Front, asyncio.BufferedProtocol):
    """Stands in front of aiohttp's protocol, and reports every read and the close.

    aiohttp's body reader reports neither: headers never reach it, and bad chunk framing closes the
    socket and leaves it waiting. The tap lends a buffer, since TLS would allocate 256 KiB for each
    read without one, which is a third of the cost of an event.
    """

    __slots__ = ("_scratch", "is_lost", "listener", "requests")

    def __init__(self, behind: Any, transport: Any, scratch: memoryview) -> None:
        super().__init__(behind, transport)
        self.listener: Listener | None = None
        self.requests = 0
        self.is_lost = False
        self._scratch = scratch

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        self.behind.data_received(self._scratch[:nbytes].tobytes())
        if self.listener:
            self.listener.received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        # Once aiohttp knows, it raises before it gives what it has buffered. A request whose head
        # came in this turn of the loop needs the next one to take its body.
        asyncio.get_running_loop().call_soon(self._pass_loss_on, exc)

    def pause(self, paused: bool) -> None:
        if not self.is_lost and not self.transport.is_closing():
            (self.transport.pause_reading if paused else self.transport.resume_reading)()

    def _pass_loss_on(self, error: Exception | None) -> None:
        self.behind.connection_lost(error)
        del self.transport  # uvloop's TLS keeps our methods, and that cycle would keep its buffers
        if told := self.listener:
            self.listener = None
            told.lost(error)


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._scratch = memoryview(bytearray(_SCRATCH_SIZE))  # each read is copied out at once

    async def connect(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.connector.Connection:
        async with clock.Timeout(timeout.connect or OFF):
            connection = await super().connect(req, traces, _NO_TIMEOUT)
        if transport := connection.transport:
            if not isinstance(tap := transport.get_protocol(), Tap):
                tap = Tap(tap, transport, self._scratch)
                transport.set_protocol(tap)
                # A paused TLS transport would read on, see the close, and drop what it put aside.
                if limit_reads := getattr(transport, "set_read_buffer_limits", None):
                    limit_reads(1)
            tap.requests += 1
            listener.get().connected(tap)
        return connection


class Client:
    """Two sessions, because a stale pooled socket looks the same as a server that read the
    request and then died. Only what is safe to send twice may use the pool.
    """

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self.in_container = "container" in environ or Path("/.dockerenv").exists()
        self._proxies = _proxies(environ)
        urls = []
        for upstream in config.upstreams.values():
            urls += [upstream.url, *(each.url for each in upstream.settings.fallbacks or ())]
        urls += filter(None, [self.proxy_for(url) for url in urls])  # a bad one stops start-up
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if any(url.scheme == "https" for url in urls):
            trust = system_trust(sys.platform)  # slow, since it reads the trust store
            trust.set_alpn_protocols(["http/1.1"])
        if config.settings.ca_bundle:
            trust.load_verify_locations(config.settings.ca_bundle)
        self._pooled = _session(ssl=trust, keepalive_timeout=POOL_IDLE)
        self._fresh = _session(ssl=trust, force_close=True)

    async def send(
        self, outgoing: Outgoing, data: AsyncIterator[memoryview] | bytes | None, *, pooled: bool
    ) -> aiohttp.ClientResponse:
        return await (self._pooled if pooled else self._fresh).request(
            outgoing.method,
            outgoing.url,
            headers=outgoing.headers,
            data=data,
            timeout=aiohttp.ClientTimeout(total=None, connect=outgoing.connect_timeout),
            allow_redirects=False,
            proxy=self.proxy_for(outgoing.url),
        )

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
        await self._pooled.close()
        await self._fresh.close()


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientError, OSError) as error:
        raise NoReplyError from error


def system_trust(platform: str) -> ssl.SSLContext:
    """On Linux, OpenSSL's store is the system's, which truststore reads for each connection."""
    if platform not in ("darwin", "win32"):
        return ssl.create_default_context()
    trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.set_default_verify_paths()  # so that SSL_CERT_FILE counts as well
    return trust


def _proxies(environ: Mapping[str, str]) -> dict[str, str]:
    found = {
        name: environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")
        for name in ("http", "https", "all", "no")
    }
    # ALL_PROXY often names a SOCKS proxy for other programs, which must not stop this one.
    for_all = "" if found["all"].lower().startswith("socks") else found["all"]
    return found | {scheme: found[scheme] or for_all for scheme in ("http", "https")}


def _session(**connecting: Any) -> aiohttp.ClientSession:
    limits: dict[str, Any] = {"max_line_size": MAX_FIELD_SIZE, "max_field_size": MAX_FIELD_SIZE}
    # aiohttp has counted a reply's headers only since 3.13.4.
    if "max_headers" in inspect.signature(aiohttp.ClientSession).parameters:
        limits["max_headers"] = MAX_FIELDS
    return aiohttp.ClientSession(
        connector=_Connector(limit=0, socket_factory=sockets.keepalive_socket, **connecting),
        middlewares=[_only_once],
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        auto_decompress=False,
        read_bufsize=READ_BUFFER,
        **limits,
    )
