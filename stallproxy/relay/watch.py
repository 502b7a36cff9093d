"""One upstream stream under watch: bytes in; frames, allowances and a verdict out."""

from collections.abc import Callable

from stallproxy.config.policy import Policy
from stallproxy.config.units import format_size
from stallproxy.dialects import dialect_for_first_frame
from stallproxy.dialects.base import (
    ENDED,
    FAILED,
    FINISHED,
    KEEPALIVE,
    MAX_BLANK_RUN,
    OPEN,
    OTHER,
    REASONING,
    SUSPECT,
    Dialect,
    Flaw,
    Frame,
    Kind,
    Stage,
)
from stallproxy.dialects.errors import error_in, error_in_field, error_message
from stallproxy.dialects.framing import FRAMERS
from stallproxy.dialects.payload import decode_object
from stallproxy.dialects.request import Request
from stallproxy.relay import clocks as allow
from stallproxy.relay.clocks import Clocks
from stallproxy.relay.endings import Ending, Fault, not_a_stream, truncated
from stallproxy.relay.refusals import carried_error
from stallproxy.relay.verdicts import empty, verdict_on


class Watch:
    """Cuts a stream into frames, has its dialect read each, and judges how it ended.

    A frame that would make clients take a broken answer for a whole one is not given out. The
    watch ends at that frame instead.
    """

    __slots__ = (
        "_clocks", "_framer", "_goes_on_after_finish", "_mode", "_policy", "_stage", "_stray_error",
        "always_gives_reason", "chunks", "content_frames", "continues", "ending",
        "first_content_at", "flaw", "half_frame", "most", "reader", "sentinel",
    )  # fmt: skip

    def __init__(
        self, dialect: type[Dialect], request: Request, policy: Policy, clocks: Clocks
    ) -> None:
        self.reader = dialect(request)
        self.most = KEEPALIVE
        self.chunks = self.content_frames = 0
        self.continues = False
        """The client has text from an earlier attempt, so this one may have nothing to add."""
        self.always_gives_reason: Callable[[str], bool] = lambda dialect: False
        """Whether this model's answers have all had a finish reason of late."""
        self.first_content_at: float | None = None
        self.flaw: Flaw | None = None
        self.ending: Ending | None = None
        self.sentinel = b""
        """What must be added, because the stream was ended before it could send it."""
        self._framer = FRAMERS[dialect.framing]()
        self.half_frame = self._framer.pending
        self._stray_error: str | None = None
        self._policy = policy
        self._clocks = clocks
        self._stage = OPEN
        """Where the stream stood before the frame that is being read."""
        self._mode = (False, self.reader.patient, False)
        """Whether it has had content, is patient, and is in a block. These set the allowances."""
        self._goes_on_after_finish = False

    @property
    def has_content(self) -> bool:
        return self.first_content_at is not None

    @property
    def finished(self) -> bool:
        return self.reader.stage >= FINISHED

    def feed(self, data: bytes, now: float) -> list[Frame]:
        frames: list[Frame] = []
        for raw in self._framer.feed(data):
            if len(raw) > self._policy.max_frame_size:
                self._refuse_frame()
                return frames
            frame = self._read(raw, now)
            if self.ending:
                return frames
            frames.append(frame)
        if len(self.half_frame) > self._policy.max_frame_size:
            self._refuse_frame()
        return frames

    def close(self, now: float, *, broken: str | None) -> list[Frame]:
        """The body is over. Gives its remainder, if that is fit to forward."""
        remainder = bytes(self.half_frame)
        self.half_frame.clear()
        last = self._read(remainder, now) if self._parses(remainder) else None
        if not last and (stray := self._framer.stray(remainder)):
            self._read_stray(stray)
        if self.ending:
            return []
        reader, lost_half = self.reader, not last and bool(remainder.strip())
        # Frames that were all foreign show another API behind a familiar path.
        foreign = reader.unknown_frames == self.chunks > 1
        may_end = reader.ends_at_eof or foreign or (reader.may_end and not lost_half)
        if self.finished or (may_end and not broken):
            self._find_flaw()
            self.ending = self.verdict()
        else:
            self.ending = self._unfinished(broken, lost_half=lost_half)
        needs_end = reader.error and self._framer.data(remainder)  # or SDKs would skip the error
        if last and (needs_end or not self.ending.relayable):  # something of ours may follow
            last.raw += self._framer.missing_end(remainder)
        elif not last and remainder and self.ending.relayable:
            last = Frame(remainder, KEEPALIVE, reader.stage, type(reader))
        return [last] if last else []

    def cut(self, ending: Ending) -> Ending:
        """The stream is ended from outside. That takes nothing from a finished answer."""
        if self.ending is None:
            reader = self.reader
            self.ending = self.verdict() if self.finished else ending
            if self.ending.relayable and reader.stage < ENDED:
                self.sentinel = reader.sentinel
        return self.ending

    def verdict(self) -> Ending:
        """On a finished answer."""
        return verdict_on(self.reader, self.most, self.flaw, continues=self.continues)

    def _unfinished(self, broken: str | None, *, lost_half: bool) -> Ending:
        if self._stray_error and not self.chunks:
            return not_a_stream("a JSON error", self._stray_error)
        if broken or lost_half or self.has_content:
            return truncated(broken or "it ended before the answer was finished", self._stray_error)
        return empty(self.reader, relayable=False)

    def _read(self, raw: bytes, now: float) -> Frame:
        reader = self.reader
        if data := self._framer.data(raw) or self._bare_json(raw):
            if not self.chunks:
                reader = self.reader = dialect_for_first_frame(data, type(reader))(reader.request)
            self.chunks += 1
            kind = reader.read(data)
        elif stray := self._framer.stray(raw):
            kind = self._read_stray(stray)
        else:
            kind = KEEPALIVE
        if kind >= REASONING:
            self.content_frames += 1
            if reader.blank_run <= MAX_BLANK_RUN:
                self._clocks.progressed(now)
            if self.first_content_at is None:
                self.first_content_at = now
        elif reader.has_worked:
            reader.has_worked = False
            self._clocks.progressed(now)
        elif reader.quit:
            self.ending = self._unfinished(None, lost_half=False)
        if kind > self.most:
            self.most = kind
        stage = reader.stage
        mode = (self.first_content_at is not None, reader.patient, reader.in_block)
        if mode != self._mode or stage is not self._stage or stage is FINISHED:
            stage = self._judge(raw, kind)
            self._set_clocks(mode, now)
        elif self.flaw:
            stage = SUSPECT
        return Frame(
            raw, kind, stage, type(reader), reader.identity, reader.sequence, reader.has_call
        )

    def _judge(self, raw: bytes, kind: Kind) -> Stage:
        """Look at a frame that may close the answer, and give the stage that it should carry."""
        reader, before = self.reader, self._stage
        goes_on = kind >= REASONING or reader.stage < FINISHED
        self._goes_on_after_finish |= before is FINISHED and goes_on
        if reader.stage is FAILED:
            was_whole, self.flaw = before >= FINISHED and self.has_content and not self.flaw, None
            if not was_whole and reader.skips_error(raw):
                self.ending = carried_error(reader.error, relayable=False)
        elif reader.stage < FINISHED:
            self.flaw = None
        elif before < ENDED:  # what follows a terminal event is not judged
            self._find_flaw()
            if self.flaw and reader.stage is ENDED and not (verdict := self.verdict()).relayable:
                self.ending = verdict
        awaits_usage = reader.stage is FINISHED and not goes_on and reader.awaits_usage(self.most)
        return SUSPECT if self.flaw or awaits_usage else reader.stage

    def _find_flaw(self) -> None:
        if self._stage < ENDED:
            flaw = self.reader.flaw(self.most)
            is_excused = flaw is Flaw.NO_FINISH_REASON and not self.always_gives_reason(
                self.reader.name
            )
            self.flaw = None if is_excused else flaw

    def _bare_json(self, raw: bytes) -> bytes:
        stray = self._framer.stray(raw) if self.reader.reads_bare_json else b""
        return b"" if error_in_field(stray) else stray

    def _read_stray(self, stray: bytes) -> Kind:
        """Clients skip what is outside the framing's rules, so an error there needs our words."""
        document = decode_object(stray)
        error = error_in_field(stray) or (error_in(document) if self.chunks else None)
        is_whole = self.finished and self.has_content and not self.flaw
        if error and self.reader.is_known and not is_whole:
            self.ending = carried_error(error, relayable=False)
        quote = error_message(document)
        self._stray_error = quote or self._stray_error
        return KEEPALIVE if quote else OTHER

    def _set_clocks(self, mode: tuple[bool, bool, bool], now: float) -> None:
        policy, was_finished = self._policy, self._stage >= FINISHED
        content, patient, in_block = self._mode = mode
        stage = self._stage = self.reader.stage
        if stage < FINISHED:
            allowances = allow.for_stream(
                policy, content=content, patient=patient, in_block=in_block
            )
        elif stage >= ENDED:
            allowances = allow.for_last_bytes(policy)
        elif self._goes_on_after_finish or self.reader.goes_on_after_finish:
            allowances = allow.for_answer_that_may_go_on(policy, patient=patient)
        else:
            allowances = allow.for_finished_answer(policy)
        # The wait after a terminal event starts there, however long after the finish that is.
        if stage >= FINISHED and (not was_finished or allowances != self._clocks.allowances):
            self._clocks.progressed(now)
        self._clocks.allow(allowances, now)

    def _parses(self, remainder: bytes) -> bool:
        data = self._framer.data(remainder) or self._bare_json(remainder)
        return data == b"[DONE]" or decode_object(data) is not None

    def _refuse_frame(self) -> None:
        self.half_frame.clear()
        too_large = Ending(
            fault=Fault.TOO_LARGE,
            what=f"an upstream frame is larger than {format_size(self._policy.max_frame_size)}",
            advice="Raise max_frame_size to let it through",
        )
        self.ending = self.verdict() if self.reader.stage >= ENDED else too_large
