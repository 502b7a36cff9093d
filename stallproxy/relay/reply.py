"""The client's side of a relay: its head, frames, heartbeats and error."""

from codecs import BOM_UTF8
from dataclasses import replace
from http.client import responses
from typing import Any

from multidict import CIMultiDict

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF
from stallproxy.dialects.base import KEEPALIVE, Dialect, Failure, Frame, Seen
from stallproxy.dialects.payload import encode
from stallproxy.dialects.shape import Head
from stallproxy.relay.budget import Claim
from stallproxy.relay.io import IO


class Reply:
    """The only writer to the client. It knows what the client has seen."""

    __slots__ = (
        "_has_beaten", "_io", "_planned_head", "_policy", "_quiet_limit", "_unread", "_written_at",
        "ended", "failed", "head", "paused", "seen",
    )  # fmt: skip

    def __init__(self, io: IO, policy: Policy, seen: Seen, claim: Claim, now: float) -> None:
        self.seen = seen
        self.head: Head | None = None
        """Set once a status has left. From then on, a failure has to be a frame."""
        self.paused = False
        """The client is behind with its reading."""
        self.ended = self.failed = False
        self._io, self._policy, self._unread = io, policy, claim
        self._planned_head: Head | None = None
        self._written_at = now
        self._quiet_limit = OFF
        self._has_beaten = False

    @property
    def next_heartbeat(self) -> float:
        return OFF if self.paused else self._written_at + self._quiet_limit

    def await_stream(self) -> None:
        """If the upstream has not answered by `header_wait`, start the stream without it."""
        headers = CIMultiDict({"Content-Type": self.seen.dialect.media_types[0]})
        headers["Cache-Control"] = "no-cache"
        self._plan(Head(200, "OK", headers), self._policy.header_wait)

    def expect_stream(self, head: Head, dialect: type[Dialect]) -> None:
        """The upstream has answered. Its head leaves with the first frame or heartbeat."""
        if self.seen.most is KEEPALIVE:
            self.seen.dialect = dialect
        if not self.head:
            self._plan(head, min(self._policy.heartbeat, self._quiet_limit))

    def start_stream(self, now: float) -> None:
        if not self.head:
            assert self._planned_head is not None
            self.start(self._planned_head, now)
            self._quiet_limit = self._policy.heartbeat

    def start(self, head: Head, now: float) -> None:
        self.head, self._written_at, self._quiet_limit = head, now, OFF
        self._io.start(head)

    def send(self, frames: list[Frame], now: float) -> None:
        data = frames[0].raw if len(frames) == 1 else b"".join([frame.raw for frame in frames])
        if self.seen.most is KEEPALIVE:
            self.start_stream(now)
            if self._has_beaten:
                data = data.removeprefix(BOM_UTF8)  # past the first byte, it would spoil a line
        for frame in frames:
            self.seen.note(frame)
        self.write(data, now)

    def write(self, data: bytes, now: float) -> None:
        self._written_at = now
        self._io.write(data)
        if self.paused:  # the bytes stay in memory until the client takes them
            self._unread.force(self._unread.size + len(data))

    def beat(self, held: dict[str, Any] | None, now: float) -> None:
        """`held` names a stream whose chunks are all still held, since some timers need a chunk."""
        self.start_stream(now)
        self.seen.identity = self.seen.identity or held
        heartbeat = b"" if self.seen.is_over else self.seen.dialect.heartbeat(self.seen)
        self._has_beaten |= bool(heartbeat)
        self.write(heartbeat, now)

    def pause(self, paused: bool, now: float) -> None:
        self.paused = paused
        if not paused:
            self._written_at = now  # the client was reading until now, so it needs no heartbeat
            self._unread.resize(0)

    def end(self, last: bytes, now: float) -> None:
        self.write(last, now)
        self.ended = True
        self._io.end()

    def abort(self, *, reset: bool) -> None:
        self.ended = self.failed = True
        self._io.abort(reset=reset)

    def fail(self, failure: Failure, now: float, headers: dict[str, str]) -> None:
        """Tell the client, in the one way that its SDK will report."""
        self.failed = True
        if not self.head:
            head, body = error_reply(self.seen.dialect, failure)
            head.headers.update(headers)
            self.start(head, now)
            self.end(body, now)
        elif self._policy.on_fault == "abort":
            self.abort(reset=True)
        else:
            self.end(self.seen.dialect.error_frames(failure, self.seen), now)

    def _plan(self, head: Head, quiet_limit: float) -> None:
        headers = head.headers.copy()
        for name in ("Content-Length", "Content-Encoding"):
            headers.popall(name, None)
        headers["X-Accel-Buffering"] = "no"
        self._planned_head, self._quiet_limit = replace(head, headers=headers), quiet_limit


def error_reply(dialect: type[Dialect], failure: Failure) -> tuple[Head, bytes]:
    body = encode(dialect.error_body(failure))
    headers = CIMultiDict({"Content-Type": "application/json", "Content-Length": str(len(body))})
    return Head(failure.status, responses.get(failure.status, "Error"), headers), body
