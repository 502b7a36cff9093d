"""The bytes of a tunnel, carried unread."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Final, cast

from stallproxy.upstream import sockets

_SLICE: Final = 2**18


class Plain:
    """A bare socket. A transport would drop a host's last words once a write to it had failed."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def receive(self) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self._sock, _SLICE)

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._sock, data)

    def end_sending(self) -> None:
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def hand_over(self) -> socket.socket:
        """The connection, for a new owner. Closing this object then does nothing."""
        return socket.socket(fileno=self._sock.detach())

    async def start_tls(self, trust: ssl.SSLContext, host: str) -> "Encrypted":
        opening = asyncio.open_connection(sock=self.hand_over(), ssl=trust, server_hostname=host)
        return Encrypted(*await opening)

    def close(self) -> None:
        self._sock.close()


class Encrypted:
    """A TLS connection of our own, such as that to an `https://` outbound proxy."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        sockets.read_no_further_ahead(cast(asyncio.Transport, writer.transport))

    async def receive(self) -> bytes:
        return await self._reader.read(_SLICE)

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    def end_sending(self) -> None:
        self.close()  # asyncio's TLS cannot end one direction alone.

    async def start_tls(self, trust: ssl.SSLContext, host: str) -> "Encrypted":
        await self._writer.start_tls(trust, server_hostname=host)
        return self

    def close(self) -> None:
        if not self._writer.is_closing():
            self._writer.close()


Stream = Plain | Encrypted


async def read_head(stream: Stream) -> tuple[bytes, bytes]:
    """An HTTP head with its blank line, and whatever came after it."""
    received = b""
    while b"\r\n\r\n" not in received:
        data = await stream.receive()
        if not data or len(received) > _SLICE:
            raise ConnectionAbortedError
        received += data
    head, blank_line, rest = received.partition(b"\r\n\r\n")
    return head + blank_line, rest


async def pipe(first: bytes, source: Stream, sink: Stream) -> bool:
    """Carry one direction, no faster than the sink takes it. False if the sink has gone."""
    try:
        await sink.send(first)
        while data := await _next(source):
            await sink.send(data)
    except OSError:
        return False
    sink.end_sending()
    return True


async def _next(source: Stream) -> bytes:
    await asyncio.sleep(0)  # A fast download would never have to wait, and would hold the loop.
    try:
        return await source.receive()
    except OSError:
        return b""
