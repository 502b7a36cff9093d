"""An HTTP/1.1 reply, written straight to the client's transport.

aiohttp's own writer would add a Content-Type, drop header bytes that aren't UTF-8, send a body on
HEAD, and need a task to write from. These writes never wait, so a timer can send a heartbeat, and
nothing can land inside a half-written frame.
"""

from aiohttp import HttpVersion11, web

from stallproxy.dialects.shape import Head
from stallproxy.upstream import sockets


class Reply(web.StreamResponse):
    def __init__(self, http: web.BaseRequest) -> None:
        super().__init__()
        self.head: Head | None = None
        """Set once it has left."""
        self._http = http
        self._transport, self._protocol = http.transport, http.protocol
        self._in_chunks = False
        self._delimited = True
        self._keep_alive = http.keep_alive and http.version >= HttpVersion11

    @property
    def congested(self) -> bool:
        return self._protocol.writing_paused

    def start(self, head: Head) -> None:
        self.head = head
        lines = [f"HTTP/1.1 {head.status} {head.reason}"]
        lines += [f"{name}: {value}" for name, value in head.headers.items()]
        if head.has_body and "Content-Length" not in head.headers:
            self._delimited = self._in_chunks = self._http.version >= HttpVersion11
        if self._in_chunks:
            # Never with "Connection: close": Node 24 would take a broken body for a whole one.
            lines.append("Transfer-Encoding: chunked")
        elif not self._keep_alive:
            lines.append("Connection: close")
        self._put("\r\n".join([*lines, "", ""]).encode(errors="surrogateescape"))

    def send(self, data: bytes) -> None:
        if data and self.head is not None and self.head.has_body:
            self._put(b"%x\r\n%s\r\n" % (len(data), data) if self._in_chunks else data)

    def end(self) -> None:
        if self._in_chunks:
            self._put(b"0\r\n\r\n")

    def abort(self) -> None:
        """Hang up so that the client can tell the body is not whole."""
        self.force_close()
        if transport := self._http.transport:
            if self._delimited:
                transport.close()  # after what was written
            else:
                sockets.reset(transport)

    async def flushed(self) -> None:
        await self._http.writer.drain()

    def _put(self, data: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    # aiohttp calls these two after the handler, when all has been written.

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None
