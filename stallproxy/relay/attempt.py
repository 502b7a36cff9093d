"""One upstream request, from connecting to its ending."""

from dataclasses import replace
from enum import Enum, auto
from typing import Final

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF
from stallproxy.dialects import Continuation, Splice, mirrored
from stallproxy.dialects.base import Dialect, Frame
from stallproxy.dialects.inflate import SLICE, CorruptError, Inflater
from stallproxy.dialects.request import Request
from stallproxy.dialects.shape import ErrorDocument, Head, NotAStream, Shape, error_body, shape_of
from stallproxy.relay import clocks as allow
from stallproxy.relay.budget import Claims
from stallproxy.relay.clocks import Clocks
from stallproxy.relay.endings import BLANK, WHOLE, Ending, not_a_stream, truncated, unreachable
from stallproxy.relay.hold import Hold
from stallproxy.relay.io import Route
from stallproxy.relay.refusals import error_document, http_error
from stallproxy.relay.watch import Watch

_FRAME_OVERHEAD: Final = 128
"""The memory that a frame takes beyond its bytes."""


class Role(Enum):
    """Why an attempt was begun."""

    IN_TURN = auto()
    """It is the first attempt, or a retry."""
    HEDGE = auto()
    BACKUP = auto()
    """It is a backup that `race_after` asked for, and that can be joined on."""
    WITNESS = auto()
    """It is such a backup, but it can only show that the client should ask again."""


class Phase(Enum):
    CONNECTING = auto()
    WAITING = auto()
    """The request is being sent, or has been, and no status has come."""
    SNIFFING = auto()
    """The first bytes of the body will tell whether it is a stream."""
    READING_ERROR = auto()
    """The status is an error, and the body may say more."""
    STREAMING = auto()
    PASSTHROUGH = auto()
    """The body is no stream, so it is not cut into frames."""
    ENDED = auto()


_STREAMING: Final = Phase.STREAMING  # a lookup on the class would cost as much as a call


class Attempt:
    """One upstream request. It turns the reply into frames or raw bytes, and finds its ending."""

    __slots__ = (
        "_body_is_over", "_broken", "_claim", "_dialect", "_frames", "_inflater", "_is_padding",
        "_refusal", "_request", "_sniff_until", "_splice", "_start", "began", "body_is_whole",
        "clocks", "continuation", "continues", "ended", "ending", "had_content", "has_backlog",
        "head", "hold", "leads", "observed", "overflows", "phase", "policy", "raw", "role", "route",
        "silence", "size", "watch",
    )  # fmt: skip

    def __init__(
        self,
        role: Role,
        route: Route,
        policy: Policy,
        dialect: type[Dialect],
        request: Request,
        claims: Claims,
        now: float,
    ) -> None:
        self.route, self.policy = route, policy
        self.phase = Phase.CONNECTING
        self.continuation: Continuation | None = None
        """What it asks for in place of the client's request, if it resumes an answer."""
        self.continues = False
        """The client has text from an earlier attempt, so this one may have nothing to add."""
        self.role = role
        self.leads = False
        """Until it does, it keeps all its frames."""
        self.hold: Hold | None = None
        self.head: Head | None = None
        self.watch: Watch | None = None
        """Set once the reply has turned out to be a stream."""
        self.raw = b""
        """Body bytes that are waiting to be relayed as they came."""
        self.size = 0
        self.body_is_whole = False
        self.has_backlog = False
        """Compressed bytes are waiting to be inflated, so the socket should not be read."""
        self.overflows = False
        """It is a backup, and its frames no longer fit in memory."""
        self.began, self.ended = now, now
        self.ending: Ending | None = None
        self.observed: Ending | None = None
        """Under `observe`, the first fault for which it would have been cut."""
        self.had_content = False
        """Whether it had content when it ended, or would have been cut."""
        self.silence = 0.0
        """Seconds of silence when it ended, or would have been cut."""
        first = allow.for_headers(policy)
        if request.wants_stream:
            first = allow.for_stream(policy, patient=dialect.starts_patient(request))
        self.clocks = Clocks(first, now)
        self._dialect, self._request, self._claim = dialect, request, claims.new()
        self._start = b""
        """The body so far, until it is clear what it is."""
        self._sniff_until = OFF
        self._is_padding = False
        """The body should be a JSON document, and is nothing but whitespace so far."""
        self._frames: list[Frame] = []
        self._splice: Splice | None = None
        self._inflater: Inflater | None = None
        self._refusal: Ending | None = None
        self._body_is_over = False
        self._broken: str | None = None

    @property
    def has_content(self) -> bool:
        return self.watch is not None and self.watch.has_content

    @property
    def content_frames(self) -> int:
        return self.watch.content_frames if self.watch else 0

    @property
    def has_finished_answer(self) -> bool:
        watch = self.watch
        return watch is not None and watch.has_content and watch.finished and not watch.flaw

    @property
    def is_spare(self) -> bool:
        """It is a backup that has not won, so it spends none of `attempts`."""
        return self.role in (Role.BACKUP, Role.WITNESS) and not self.leads

    @property
    def verdict(self) -> Ending | None:
        """The ending, or what is clear of it before the rest of the body has been read."""
        if self._refusal or self.ending:
            return self._refusal or self.ending
        if self.watch and self.watch.reader.error:
            return self.watch.verdict()
        return WHOLE if self.phase is Phase.PASSTHROUGH else None

    def next_timer(self, now: float) -> float:
        if self.has_backlog:
            return now
        return min(self.clocks.next_check(), self.clocks.next_remark(now), self._sniff_until)

    def on_upload(self, now: float) -> None:
        self.clocks.heard(now)
        self.clocks.progressed(now)

    def on_head(self, head: Head, now: float) -> None:
        self.head, self.phase = head, Phase.SNIFFING
        if head.status >= 300:
            self.phase = Phase.READING_ERROR
            self.clocks.progressed(now)
            self.clocks.allow(allow.for_last_bytes(self.policy), now)
        elif head.watchable and self._request.wants_document:
            self._is_padding, self._sniff_until = not head.encoding, now + self.policy.heartbeat
            self._allow_for_body(now)
        elif not (head.watchable and self._request.wants_stream):
            self._allow_for_body(now)
        self._sniff(now)

    def on_bytes(self, data: bytes, now: float) -> None:
        """`data` is empty for a sign of life that brought no body, such as a part of the head."""
        self.clocks.heard(now)
        if not data:
            return
        self.size += len(data)
        if self.phase is _STREAMING:
            if self.policy.observe:
                self.raw += data
            if self._inflater:
                self._inflate(now, data)
            else:
                self._frame(data, now)
            return
        self.raw += data
        if self._is_padding and not data.isspace():
            self._is_padding = False
            self._allow_for_body(now)
        if self.phase is not Phase.PASSTHROUGH:
            self._start += data
            self._sniff(now)

    def on_eof(self, broken: str | None, now: float) -> None:
        """`broken` says how the body ended, if not as HTTP says it should."""
        self._body_is_over, self._broken, self.body_is_whole = True, broken, not broken
        self._sniff(now)
        self._end_if_over(now)

    def on_timer(self, now: float) -> None:
        if self.has_backlog:
            self._inflate(now)
            self._end_if_over(now)
        elif now >= self._sniff_until:
            self._pass_through(now)  # the client's own timer may be waiting for the head
        elif ending := self.clocks.check(now):
            if self.phase is Phase.READING_ERROR:
                self._sniff(now, in_time=False)
            elif self.phase is Phase.CONNECTING:
                self._cut(unreachable("no connection in time", status=504), now)
            else:
                self._cut(ending, now)

    def lead(self, hold: Hold | None, splice: Splice | None) -> None:
        self.leads, self.hold, self._splice = True, hold, splice
        self._claim.resize(0)  # its frames are about to go to the hold or to the client

    def releasable(self) -> list[Frame]:
        """The leader's frames that may go out now."""
        frames, self._frames = self._frames, []
        if self._splice:
            frames = self._splice.rewrite(frames)
        if self.policy.mirror_reasoning:
            frames = [mirrored(frame) for frame in frames]
        return self.hold.admit(frames) if self.hold else frames

    def end(self, ending: Ending, now: float) -> None:
        """Stop here. An answer that is already finished keeps its own verdict."""
        if self.ending is None:
            if self.phase is Phase.CONNECTING:
                ending = replace(ending, sent=False)
            self.ending = self.watch.cut(ending) if self.watch else ending
            self.phase, self.ended, self.has_backlog = Phase.ENDED, now, False
            self._note_state(now)

    def overrule(self, ending: Ending, now: float) -> None:
        """End for a reason that matters more than however the body ended."""
        self.end(ending, now)
        self.ending, self._refusal = ending, None

    def release_buffers(self) -> None:
        self.raw, self._frames, self._inflater = b"", [], None
        self._claim.resize(0)
        if self.watch:
            self.watch.half_frame.clear()
        if self.hold:
            self.hold.discard()

    def _sniff(self, now: float, *, in_time: bool = True) -> None:
        """Leave SNIFFING or READING_ERROR as soon as the body so far allows it."""
        head, complete = self.head, self._body_is_over or not in_time
        if head and self.phase is Phase.READING_ERROR:
            if (body := error_body(head, self._start, complete)) is not None:
                self._refusal = http_error(head, body, from_fallback=self.route.is_fallback)
                self._pass_through(now)
        elif head and self.phase is Phase.SNIFFING:
            shape = shape_of(head, self._start, self._dialect, self._request, complete)
            if shape is Shape.OTHER:
                self._pass_through(now)
            elif shape is Shape.BLANK:
                self._refuse(truncated(self._broken) if self._broken else BLANK, now)
            elif isinstance(shape, NotAStream):
                self._refuse(not_a_stream(*shape), now)
            elif isinstance(shape, ErrorDocument):
                self._refuse(error_document(shape.error), now)
            elif shape is not Shape.UNCLEAR:
                self._stream(shape, head.encoding, now)

    def _refuse(self, ending: Ending, now: float) -> None:
        self._cut(ending, now)
        if not self.ending:  # it is only observed
            self._pass_through(now)

    def _pass_through(self, now: float) -> None:
        self.phase, self._start, self._sniff_until = Phase.PASSTHROUGH, b"", OFF
        self._allow_for_body(now)

    def _allow_for_body(self, now: float) -> None:
        allowances = allow.for_padding if self._is_padding else allow.for_body
        self.clocks.allow(allowances(self.policy), now)

    def _stream(self, dialect: type[Dialect], encoding: str, now: float) -> None:
        self.phase, start, self._start, self._sniff_until = Phase.STREAMING, self._start, b"", OFF
        self.raw = self.raw if self.policy.observe else b""
        patient = dialect.starts_patient(self._request)
        self.clocks.allow(allow.for_stream(self.policy, patient=patient), now)
        self.watch = Watch(dialect, self._request, self.policy, self.clocks)
        self.watch.continues = self.continues
        self.watch.always_gives_reason = self.route.always_gives_reason
        self._inflater = Inflater(encoding) if encoding else None
        if start and self._inflater:
            self._inflate(now, start)
        elif start:
            self._frame(start, now)

    def _inflate(self, now: float, data: bytes = b"") -> None:
        """Take one slice. One read may inflate a thousandfold, and other streams must run."""
        assert self._inflater is not None
        if data:
            self._inflater.feed(data)
        try:
            plain = self._inflater.read()
        except CorruptError as error:
            self.has_backlog = False
            return self._close_watch(str(error), now)
        self.has_backlog = len(plain) == SLICE or self._inflater.has_input
        self.clocks.heard(now)
        return self._frame(plain, now) if plain else None

    def _frame(self, data: bytes, now: float) -> None:
        watch = self.watch
        assert watch is not None
        frames = watch.feed(data, now)
        self._frames += frames
        if not self.leads:
            size = self._claim.size + len(data) + _FRAME_OVERHEAD * len(frames)
            self.overflows = size > self.policy.max_hold_size or not self._claim.resize(size)
        elif watch.half_frame or self._claim.size:
            self._claim.force(len(watch.half_frame))
        if watch.ending:
            self._cut(watch.ending, now)

    def _end_if_over(self, now: float) -> None:
        if not self._body_is_over or self.has_backlog:
            return
        if self.watch and self.phase is Phase.STREAMING:
            # It takes both signs, since some servers never write their encoding's trailer.
            cut = self._inflater and self._inflater.in_mid_member and self.watch.half_frame
            how = "its compressed body was cut short" if cut else None
            self._close_watch(self._broken or how, now)
        self.end(truncated(self._broken) if self._broken else WHOLE, now)

    def _close_watch(self, broken: str | None, now: float) -> None:
        assert self.watch is not None
        self._frames += self.watch.close(now, broken=broken)
        assert self.watch.ending is not None
        self._cut(self.watch.ending, now)

    def _cut(self, ending: Ending, now: float) -> None:
        """Act on what the clocks or the watch found. Under `observe`, only take note of it."""
        if not self.policy.observe:
            return self.end(ending, now)
        self.clocks.stop()
        if ending.fault and not self.observed:
            self._note_state(now)
            self.observed = ending
        if self.watch and self.watch.ending:
            self.has_backlog = False
            self._pass_through(now)
        return None

    def _note_state(self, now: float) -> None:
        if not self.observed:
            self.had_content, self.silence = self.has_content, self.clocks.silence(now)
