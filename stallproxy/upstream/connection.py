"""One HTTP request to an upstream, reported to its relay as events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from time import time
from typing import Final

import aiohttp

from stallproxy.dialects.shape import Head
from stallproxy.relay.attempt import Attempt
from stallproxy.relay.relay import Relay
from stallproxy.trail.capture import BodyState, CaptureBuffer
from stallproxy.upstream import clock, sockets
from stallproxy.upstream.client import Client, NoReplyError, Tap, listener
from stallproxy.upstream.failures import why_unreachable
from stallproxy.upstream.forwarding import end_to_end
from stallproxy.upstream.redirects import Mount
from stallproxy.upstream.targets import Outgoing

UPLOAD_SLICE: Final = 2**16
STALE_WITHIN: Final = 0.5
"""A pooled connection that closes later than this was alive, and its server may have worked."""


class Connection:
    """Sends one attempt's request with aiohttp's client, and passes on each read as it happens."""

    __slots__ = (
        "_attempt", "_capture", "_connected_at", "_content", "_has_heard", "_is_closed",
        "_is_paused", "_mount", "_relay", "_response", "_state", "_taken", "_tap", "_task", "_tell",
    )  # fmt: skip

    def __init__(
        self,
        relay: Relay,
        attempt: Attempt,
        tell: Callable[..., None],
        capture: CaptureBuffer | None,
        mount: Mount | None,
    ) -> None:
        """`tell(event, *arguments)` calls one of the relay's events with the time."""
        self._relay, self._attempt, self._tell, self._capture = relay, attempt, tell, capture
        self._mount = mount
        self._tap: Tap | None = None
        self._response: aiohttp.ClientResponse | None = None
        self._content: aiohttp.StreamReader | None = None
        self._task: asyncio.Task[None] | None = None
        self._taken = 0
        self._connected_at = 0.0
        self._state: BodyState = "open"
        self._is_paused = self._has_heard = self._is_closed = False

    def open(self, client: Client, outgoing: Outgoing, *, pooled: bool) -> asyncio.Task[None]:
        self._task = asyncio.create_task(self._request(client, outgoing, pooled))
        return self._task

    def pause(self, paused: bool) -> None:
        if paused != self._is_paused:
            self._is_paused = paused
            if self._tap:
                self._tap.pause(paused)

    def close(self) -> None:
        """Reset the connection, unless it has done its job and is back in the pool."""
        self._is_closed = True
        if self._capture:
            self._capture.end(self._state)
        if self._task:
            self._task.cancel()
        self._let_socket_go()
        if self._response is not None:
            self._response.close()
        # A pooled socket keeps the context in which it was made, and with it this object.
        self._task = self._response = self._content = self._capture = None
        del self._relay, self._attempt, self._tell

    # What the tap reports

    def connected(self, tap: Tap) -> None:
        self._tap, tap.listener = tap, self
        self._connected_at = clock.now()
        if self._is_paused:
            tap.pause(True)
        self._tell(self._relay.on_connected, self._attempt, True)

    def received(self) -> None:
        self._has_heard = True
        if (content := self._content) is None:
            return self._tell(self._relay.on_bytes, self._attempt, b"")
        data = b""
        try:
            # A read may make aiohttp parse more. Counting is cheaper than an empty read.
            while content.total_bytes > self._taken and (piece := content.read_nowait()):
                data += piece
                self._taken += len(piece)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            pass  # the framing is bad, so aiohttp closes the socket and `lost` follows
        if self._is_paused and self._tap:
            self._tap.pause(True)  # reading from aiohttp has resumed the socket
        if self._capture:
            self._capture.read(data)
        self._tell(self._relay.on_bytes, self._attempt, data)
        return self._end("clean", None) if content.is_eof() else None

    def lost(self, error: BaseException | None) -> None:
        if self._content is None:
            return  # `_request` is about to get the error
        if isinstance(error, TimeoutError):
            self._end("reset", "the connection died, and TCP keepalive got no answer")
        elif error:
            self._end("reset", "the connection was reset")
        elif self._content.is_eof():
            self._end("clean", None)
        else:
            self._end("closed", "the connection closed in mid-body")

    def _end(self, state: BodyState, broken: str | None) -> None:
        if self._state == "open" and not self._is_closed:
            self._state = state
            self._let_socket_go()  # the pool may give it to another request at any moment
            self._tell(self._relay.on_eof, self._attempt, broken)

    def _let_socket_go(self) -> None:
        tap, self._tap = self._tap, None
        if tap is None or tap.listener is not self or tap.is_lost:
            return
        tap.listener = None
        is_done = self._content is not None and self._content.is_eof()
        if not is_done or tap.transport.get_write_buffer_size():
            sockets.reset(tap.transport)
        elif tap.transport.is_closing():
            tap.transport.abort()  # a polite close would wait for a frozen peer's TLS goodbye
        else:
            tap.pause(False)

    async def _request(self, client: Client, outgoing: Outgoing, pooled: bool) -> None:
        listener.set(self)
        body = outgoing.body
        data = self._upload(body) if len(body) > UPLOAD_SLICE else bytes(body) or None
        try:
            response = self._response = await client.send(outgoing, data, pooled=pooled)
        except NoReplyError as error:
            if self._tap and self._was_stale(self._tap):
                self._tap.listener, self._tap = None, None
                self._tell(self._relay.on_connected, self._attempt, False)
                return await self._request(client, outgoing, pooled=False)
            self._state = "closed"
            ending = why_unreachable(error.__cause__, outgoing.url, client.in_container)
            return self._tell(self._relay.on_unreachable, self._attempt, ending)
        self._content = response.content
        has_body = outgoing.method != "HEAD" and response.status not in (204, 304)
        headers = end_to_end(response.headers)
        head = Head(response.status, response.reason or "", headers, has_body, time())
        if self._capture:
            self._capture.head(head)
        if self._mount:
            self._mount.relocate(head, outgoing.url)
        self._tell(self._relay.on_head, self._attempt, head)
        return None if self._is_closed else self.received()

    def _was_stale(self, tap: Tap) -> bool:
        """Whether the server had closed this pooled connection before the request came."""
        was_pooled = tap.requests > 1
        closed_at_once = clock.now() - self._connected_at <= STALE_WITHIN
        return was_pooled and closed_at_once and not self._has_heard

    async def _upload(self, body: bytes | bytearray) -> AsyncIterator[memoryview]:
        """Give the body in slices, because each one that the server takes is a sign of life."""
        for start in range(0, len(body), UPLOAD_SLICE):
            yield memoryview(body)[start : start + UPLOAD_SLICE]
            if not self._is_closed:
                self._tell(self._relay.on_bytes, self._attempt, b"")
