"""The only writer to the client: headers, frames, heartbeats and errors, and what it has seen."""

from codecs import BOM_UTF8
from http.client import responses
from time import monotonic

from aiohttp import web
from multidict import CIMultiDict

from stallproxy.config.settings import Settings
from stallproxy.config.units import OFF
from stallproxy.dialects import dialect_for_path
from stallproxy.dialects.base import KEEPALIVE, Dialect, Failure, Frame, Seen
from stallproxy.dialects.payload import encode
from stallproxy.dialects.shape import Head
from stallproxy.proxy.alarm import Alarm
from stallproxy.proxy.readwatch import dropping_if_stuck
from stallproxy.server.reply import Reply


class Downstream:
    def __init__(self, http: web.BaseRequest, settings: Settings, request_id: str) -> None:
        self.reply = Reply(http)
        self.seen = Seen(dialect_for_path(http.path))
        self.attempts = 0
        self.ended = False
        self.failed = False
        self._settings = settings
        self.request_id = request_id
        self._has_body = http.method != "HEAD"
        self._stream_head: Head | None = None
        self._quiet_since = monotonic()
        self._quiet_limit = OFF
        self._has_beaten = False
        self._transport = http.transport
        self._alarm = Alarm(self._beat)

    @property
    def started(self) -> bool:
        """A status has left, so every later failure has to be a frame."""
        return self.reply.head is not None

    # A stream

    def await_stream(self, dialect: type[Dialect]) -> None:
        """With no answer by `header_wait`, start the stream without one."""
        self.seen.dialect = dialect
        headers = CIMultiDict({"Content-Type": dialect.media_types[0]})
        headers["Cache-Control"] = "no-cache"
        self._plan_stream(Head(200, "OK", headers), self._settings.header_wait)

    def expect_stream(self, head: Head, dialect: type[Dialect]) -> None:
        """The upstream has answered. Its head leaves with the first frame or heartbeat."""
        if self.seen.most is KEEPALIVE:
            self.seen.dialect = dialect
        if not self.started:
            self._plan_stream(head, min(self._settings.heartbeat, self._quiet_limit))

    def start_stream(self) -> None:
        if not self.started:
            assert self._stream_head is not None
            self._start(self._stream_head)
            self._quiet_limit = self._settings.heartbeat
            self._alarm.ring_by(self._quiet_since + self._quiet_limit)

    def send(self, frames: list[Frame]) -> None:
        if not frames:
            return
        data = frames[0].raw if len(frames) == 1 else b"".join([frame.raw for frame in frames])
        if self.seen.most is KEEPALIVE:
            self.start_stream()
            if self._has_beaten:
                data = data.removeprefix(BOM_UTF8)  # past the first byte, it would spoil a line
        for frame in frames:
            self.seen.note(frame)
        self.write(data)

    def _plan_stream(self, head: Head, quiet_limit: float) -> None:
        headers = head.headers.copy()
        for name in ("Content-Length", "Content-Encoding"):
            headers.popall(name, None)
        headers["X-Accel-Buffering"] = "no"
        self._stream_head = Head(head.status, head.reason, headers)
        self._quiet_limit = quiet_limit
        self._alarm.ring_by(self._quiet_since + quiet_limit)

    def _beat(self) -> None:
        if monotonic() >= self._quiet_since + self._quiet_limit:
            self.start_stream()
            # A client that has bytes left to read needs no more, nor does one that has its answer.
            needed = not self.reply.congested and not self.seen.is_over
            beat = self.seen.dialect.heartbeat(self.seen) if needed else b""
            self._has_beaten |= bool(beat)
            self.write(beat)
        self._alarm.ring_by(self._quiet_since + self._quiet_limit)

    # Any reply

    def start_other(self, head: Head) -> None:
        self.stop_beating()
        self._start(head)

    def write(self, data: bytes) -> None:
        self.reply.send(data)
        self._quiet_since = monotonic()

    async def flushed(self) -> None:
        if self.reply.congested and self._transport is not None:
            with dropping_if_stuck(self._transport, self._settings.client_timeout, self.request_id):
                await self.reply.flushed()
            self._quiet_since = monotonic()  # it was reading until now

    async def emptied(self) -> None:
        """Until the kernel has the last byte: a shutdown would lose any that are still ours."""
        if self._transport is not None and self._transport.get_write_buffer_size():
            self._transport.set_write_buffer_limits(0)
            await self.flushed()
            if not self._transport.is_closing():
                self._transport.set_write_buffer_limits()

    def end(self, last: bytes = b"") -> None:
        self.write(last)
        self.reply.end()
        self.ended = True
        self.stop_beating()

    def abort(self) -> None:
        self.reply.abort()
        self.ended = self.failed = True
        self.stop_beating()

    def stop_beating(self) -> None:
        self._alarm.close()

    def fail(self, failure: Failure) -> None:
        """Tell the client, in the one way that its SDK will report."""
        dialect, self.failed = self.seen.dialect, True
        if not self.started:
            body = encode(dialect.error_body(failure))
            headers = CIMultiDict({"Content-Type": "application/json"})
            headers["Content-Length"] = str(len(body))
            if failure.status == 504 and self.attempts > 1:
                headers["x-should-retry"] = "false"  # or the SDK would triple a long wait
            reason = responses.get(failure.status, "Error")
            self._start(Head(failure.status, reason, headers, self._has_body))
            self.end(body)
        elif self._settings.on_fault == "abort":
            self.abort()
        else:
            self.end(dialect.error_frames(failure, self.seen))

    def _start(self, head: Head) -> None:
        head.headers["X-Stallproxy-Request-Id"] = self.request_id
        head.headers["X-Stallproxy-Attempts"] = str(self.attempts)
        self.reply.start(head)
        self._quiet_since = monotonic()
