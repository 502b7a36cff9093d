"""An origin and its clients with no HTTP library, so that one core can drive many streams.

Each event carries the moment at which it was sent. Both ends are in one process, on one clock.
"""

import asyncio
import re
import secrets
from ssl import SSLContext
from time import perf_counter
from typing import Any, cast

from bench.rig import client_tls
from stallproxy.dialects.payload import encode
from stallproxy.mock.samples import chat_chunk

KEY = "sk-dummy-for-loopback-only-0123456789abcdef"
_NAMES: dict[str, Any] = {"id": "chatcmpl-" + "x" * 29, "system_fingerprint": "fp_bench"}
TEXT = chat_chunk({"content": "<%.6f>"}, **_NAMES)
# Each piece has a string and brackets, so that the scanner can take no short cut.
_CALL = {"index": 0, "function": {"arguments": '["<%.6f>\\n"]'}}
ARGUMENTS = chat_chunk({"tool_calls": [_CALL]}, **_NAMES)
END = chat_chunk({}, "stop") + b"data: [DONE]\n\n"
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
SHORT_STREAM = 10
_LAST_CHUNK = b"0\r\n\r\n"
_SENT_AT = re.compile(rb"<([0-9.]+)>")
_LENGTH = re.compile(rb"(?i)content-length: *([0-9]+)")


def request(size: int = 2000) -> bytes:
    messages = [{"role": "user", "content": "word " * 80}] * (size // 430)
    body = encode({"model": "m", "stream": True, "messages": messages})
    return (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        b"Authorization: Bearer %s\r\nContent-Type: application/json\r\n"
        b"Content-Length: %d\r\n\r\n%s" % (KEY.encode(), len(body), body)
    )


class Stream(asyncio.Protocol):
    """The origin's end. It answers a request with a head and a first event."""

    def __init__(self, bench: "Bench") -> None:
        self._bench = bench
        self._head = b""
        self._missing: int | None = None
        self.sent_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._missing is None:
            head, ended, data = (self._head + data).partition(b"\r\n\r\n")
            self._head = b"" if ended else head
            if not ended:
                return
            if head.startswith(b"GET"):  # LiteLLM asks for the models as it starts
                self.transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                return
            self._missing = int(found[1]) if (found := _LENGTH.search(head)) else 0
        self._missing -= len(data)
        if self._missing <= 0:
            self._missing = None
            self._answer()

    def emit(self) -> None:
        self.sent_at = perf_counter()
        self.transport.write(_chunk(self._bench.event % self.sent_at))

    def finish(self) -> None:
        self.transport.write(_chunk(END))
        self.transport.write(_LAST_CHUNK)

    def _answer(self) -> None:
        if self._bench.answers_at_once:
            events = self._bench.event % perf_counter() * SHORT_STREAM
            self.transport.write(_HEAD + _chunk(events + END) + _LAST_CHUNK)
        else:
            self.transport.write(_HEAD)
            self.emit()
            self._bench.streams.append(self)


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


class Reader(asyncio.Protocol):
    """A client's end."""

    def __init__(self, delays: list[float]) -> None:
        self._delays = delays
        self._rest = b""
        self.sent_at = self.heard_at = 0.0
        """When the latest event left the origin, and when it came."""
        self.failed_at: float | None = None
        self.finished = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        now = perf_counter()
        self.finished = data.endswith(b"0\r\n\r\n")
        frames, _, self._rest = (self._rest + data).rpartition(b"\n\n")
        for moment in _SENT_AT.findall(frames):
            self.sent_at, self.heard_at = float(moment), now
            self._delays.append(now - self.sent_at)
        if b'"fault":"stalled"' in frames:
            self.failed_at = now


class Bench:
    def __init__(self, tls: SSLContext | None = None, event: bytes = TEXT) -> None:
        self._tls, self.event = tls, event
        self.answers_at_once = False
        self.streams: list[Stream] = []
        self.readers: list[Reader] = []
        self.delays: list[float] = []

    async def __aenter__(self) -> "Bench":
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: Stream(self), "127.0.0.1", 0, backlog=4096, ssl=self._tls
        )
        self.port: int = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for transport in [each.transport for each in self.readers] + [
            each.transport for each in self.streams
        ]:
            transport.abort()

    async def connect(self, port: int) -> Reader:
        loop = asyncio.get_running_loop()
        tls = client_tls() if self._tls and port == self.port else None
        _, reader = await loop.create_connection(
            lambda: Reader(self.delays), "127.0.0.1", port, ssl=tls
        )
        self.readers.append(reader)
        return reader

    async def open(self, port: int, count: int) -> None:
        """That many more streams, each with its first event received."""
        wanted, asking = len(self.delays) + count, request()
        for _ in range(count):
            (await self.connect(port)).transport.write(asking)
        await self.received(wanted)

    async def pace(self, streams: list[Stream], rate: float, seconds: float) -> int:
        """Send `rate` events a second on each, evenly spread. Gives their number."""
        self.delays.clear()
        began, sent, total = perf_counter(), 0, round(len(streams) * rate * seconds)
        while sent < total:
            while sent < min((perf_counter() - began) * len(streams) * rate, total):
                streams[sent % len(streams)].emit()
                sent += 1
            await asyncio.sleep(0.001)
        await self.received(total)
        return total

    async def lengthen(self, characters: int) -> None:
        """Send that much more text on each stream. It never repeats, so it is no loop."""
        usual = self.event
        for _ in range(characters // 1000):
            self.event = usual.replace(b">", b">" + secrets.token_hex(500).encode())
            self.delays.clear()
            for stream in self.streams:
                stream.emit()
            await self.received(len(self.streams))
        self.event = usual

    async def ask_in_turn(self, port: int, count: int) -> None:
        """That many requests on one connection. Each gets a whole short stream at once."""
        self.answers_at_once = True
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        asking = request()
        for _ in range(count):
            writer.write(asking)
            reply = await reader.readuntil(b"\r\n" + _LAST_CHUNK)
            assert len(_SENT_AT.findall(reply)) == SHORT_STREAM, reply
        writer.close()

    async def received(self, count: int) -> None:
        async with asyncio.timeout(120):  # a lost event ends the run here
            while len(self.delays) < count:
                await asyncio.sleep(0.001)
