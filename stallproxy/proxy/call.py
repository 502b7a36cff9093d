"""One HTTP request to the upstream, as state to look at and a callback when it changes."""

import asyncio
import errno
import os
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Final

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from stallproxy.config.addresses import is_loopback
from stallproxy.dialects.shape import Head
from stallproxy.relay.endings import Ending, unreachable
from stallproxy.trail.capture import BodyState
from stallproxy.upstream.client import Upstream, Wire, listener, take_buffered
from stallproxy.upstream.forwarding import end_to_end

UPLOAD_SLICE: Final = 2**16
_IN_A_CONTAINER: Final = (
    "Inside a container, localhost is the container itself: in upstream, write "
    "host.docker.internal for the host, or another service's name"
)


@dataclass(frozen=True, slots=True)
class Outgoing:
    method: str
    url: URL
    headers: CIMultiDict[str]
    body: bytes | bytearray
    resendable: bool
    """It may use a pooled connection, and go again if that turns out stale."""


class Call:
    def __init__(
        self,
        upstream: Upstream,
        outgoing: Outgoing,
        *,
        on_life: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        self.head: Head | None = None
        self.failure: Ending | None = None
        """Why no head will come."""
        self.reached = False
        """A connection was made, so the server may have acted on the request."""
        self._on_life, self._on_change = on_life, on_change
        self._wire: Wire | None = None
        self._response: aiohttp.ClientResponse | None = None
        self._replied = False
        self._lost = False
        self._lost_to: BaseException | None = None
        self._task = asyncio.create_task(self._request(upstream, outgoing))
        self._task.add_done_callback(lambda _: on_change())

    def take(self) -> bytes:
        """The body bytes that have come since last time."""
        return take_buffered(self._response) if self._response is not None else b""

    @property
    def over(self) -> bool:
        """Nothing more will come than `take` gives now."""
        return self._response is not None and (self._lost or self._response.content.is_eof())

    @property
    def broken(self) -> str | None:
        """How the body ended, if not as HTTP says it should."""
        if isinstance(self._lost_to, TimeoutError):
            return "the connection died, and TCP keepalive got no answer"
        ways = {"clean": None, "reset": "the connection was reset"}
        return ways.get(self.state, "the connection closed in mid-body")

    @property
    def state(self) -> BodyState:
        if self._lost_to is not None:
            return "reset"
        if self._response is not None and self._response.content.is_eof():
            return "clean"
        return "closed" if self._lost or self.failure else "open"

    def divert(self, shortcut: Callable[[bytes], None] | None) -> None:
        """Have body bytes go there, and not to `take`, where the wire can manage it."""
        if self._wire is not None and self._wire.listener is self:
            self._wire.shortcut = shortcut

    def raise_if_crashed(self) -> None:
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    def close(self) -> None:
        """Abort the connection, unless it has done its job and is back in the pool."""
        self._task.cancel()
        del self._task, self._on_life, self._on_change  # cycles, which would keep the buffers
        if self._wire is not None and self._wire.listener is self:
            self._wire.listener = self._wire.shortcut = None
            if self._response is None:
                self._wire.reset()
        if self._response is not None:
            self._response.close()

    # What the wire tells

    def connected(self, wire: Wire) -> None:
        self._wire, wire.listener, wire.shortcut = wire, self, None
        self.reached, self._lost = True, False

    def heard(self) -> None:
        self._replied = True
        self._on_life()

    def lost(self, error: BaseException | None) -> None:
        self._lost, self._lost_to = True, error
        self._on_change()

    async def _request(self, upstream: Upstream, outgoing: Outgoing) -> None:
        listener.set(self)
        session = upstream.pooled if outgoing.resendable else upstream.fresh
        proxy = upstream.proxy_for(outgoing.url)
        while self._response is None:
            try:
                self._response = await self._send(session, outgoing, proxy)
            except (aiohttp.ClientError, OSError) as error:
                stale = self._wire is not None and self._wire.requests > 1 and not self._replied
                if not stale:
                    self.failure = _unreachable(error, outgoing.url, upstream.in_container)
                    return
                assert self._wire is not None
                session, self._wire.listener, self._wire = upstream.fresh, None, None
                self.reached = False
        status = self._response.status
        self.head = Head(
            status,
            self._response.reason or "",
            end_to_end(self._response.headers),
            has_body=outgoing.method != "HEAD" and status not in (204, 304),
        )

    async def _send(
        self, session: aiohttp.ClientSession, outgoing: Outgoing, proxy: URL | None
    ) -> aiohttp.ClientResponse:
        body = outgoing.body
        if body:
            outgoing.headers["Content-Length"] = str(len(body))
        return await session.request(
            outgoing.method,
            outgoing.url,
            headers=outgoing.headers,
            data=self._upload(body) if len(body) > UPLOAD_SLICE else bytes(body) or None,
            allow_redirects=False,
            proxy=proxy,
        )

    async def _upload(self, body: bytes | bytearray) -> AsyncIterator[memoryview]:
        """In slices, because each one that the server takes is a sign of life."""
        on_life = self._on_life
        for start in range(0, len(body), UPLOAD_SLICE):
            yield memoryview(body)[start : start + UPLOAD_SLICE]
            on_life()


def _unreachable(error: Exception, url: URL, in_container: bool) -> Ending:
    """In our own words: aiohttp's quote the URL, whose query may hold a key."""
    place = f"{url.host}:{url.port}"
    proxy_advice = f"Check {url.scheme.upper()}_PROXY"
    match error:
        case aiohttp.ConnectionTimeoutError():
            advice = "Check upstream, or raise connect_timeout"
            return unreachable(f"no connection to {place} in time", advice=advice, status=504)
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
            why = getattr(cause, "verify_message", "not trusted")
            advice = "For a private CA, set ca_bundle"
            return unreachable(f"the certificate of {place} failed: {why}", advice=advice)
        case aiohttp.ClientSSLError():
            advice = "If it speaks plain HTTP, write http:// in upstream"
            return unreachable(f"the TLS handshake with {place} failed", advice=advice)
        case aiohttp.ClientHttpProxyError(status=status):
            return unreachable(f"the proxy refused {place} with {status}", advice=proxy_advice)
        case aiohttp.ClientProxyConnectionError():
            return unreachable(f"no connection to the proxy {error.host}", advice=proxy_advice)
        case aiohttp.ClientConnectorDNSError():
            return unreachable(f"the name {error.host} does not resolve")
        case aiohttp.ClientConnectorError(os_error=cause):
            lost = in_container and is_loopback(url.host or "")
            advice = _IN_A_CONTAINER if lost else "Check upstream"
            return unreachable(f"no connection to {place}: {_reason(cause)}", advice=advice)
        case aiohttp.ClientResponseError():
            return unreachable(f"the reply of {place} is not valid HTTP")
        case OSError(errno=errno.ETIMEDOUT):
            return unreachable(f"the connection to {place} died before any reply", status=504)
    return unreachable(f"{place} closed the connection before any reply", advice="")


def _reason(error: OSError) -> str:
    known = error.errno and not isinstance(error, ssl.SSLError)
    return os.strerror(error.errno or 0).lower() if known else "every address failed"
