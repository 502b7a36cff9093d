"""One upstream stream under watch: bytes in; frames, allowances and a verdict out."""

from stallproxy.config.policy import Policy
from stallproxy.config.units import format_size
from stallproxy.dialects import dialect_for_first_frame
from stallproxy.dialects.base import (
    ENDED,
    FINISHED,
    KEEPALIVE,
    MAX_BLANK_RUN,
    OPEN,
    OTHER,
    REASONING,
    Dialect,
    Frame,
    Kind,
    Stage,
    Stop,
    error_message,
)
from stallproxy.dialects.framing import FRAMERS
from stallproxy.dialects.payload import decode_object
from stallproxy.dialects.request import Request
from stallproxy.relay import clocks as allow
from stallproxy.relay.clocks import Clocks
from stallproxy.relay.endings import WHOLE, Ending, Fault, not_a_stream, truncated
from stallproxy.relay.refusals import carried_error


class Watch:
    """Cuts a stream into frames, has its dialect read each, and judges how it ended."""

    def __init__(
        self, dialect: type[Dialect], request: Request, policy: Policy, clocks: Clocks
    ) -> None:
        self.reader = dialect(request)
        self.most = KEEPALIVE
        self.chunks = self.content_frames = 0
        self.continues = False
        """The client has content from an earlier attempt, so this one may have nothing to add."""
        self.first_content_at: float | None = None
        self.ending: Ending | None = None
        self.sentinel = b""
        """What must be added, because the stream was ended before it could send it."""
        self._framer = FRAMERS[dialect.framing]()
        self.half_frame = self._framer.pending
        self._stray_error: str | None = None
        self._policy = policy
        self._clocks = clocks
        self._phase = (False, False, OPEN)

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
            if self.reader.quit:
                self.ending = self._unfinished(None, lost_half=False)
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
        # Frames that were all foreign show another API behind a familiar path.
        foreign = self.reader.unknown_frames == self.chunks > 1
        if self.finished or (not broken and (self.reader.ends_at_eof or foreign)):
            self.ending = self.verdict()
            return [last or self._frame(remainder, KEEPALIVE)] if remainder else []
        self._note_stray_error(self._framer.stray(remainder))
        self.ending = self._unfinished(broken, lost_half=not last and bool(remainder.strip()))
        if last is None or self.reader.quit:
            return []
        last.raw += self._framer.missing_end(remainder)  # since something of ours will follow
        return [last]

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
        reader = self.reader
        if reader.error:
            return carried_error(reader.error)
        if self.has_content or reader.ends_at_eof or reader.stop is Stop.DELIBERATE:
            return WHOLE
        if reader.stop is Stop.UNEXPLAINED:
            return self._empty(relayable=False)
        if reader.output_tokens or self.continues:
            return WHOLE
        return self._empty(relayable=reader.output_tokens is None)

    def _unfinished(self, broken: str | None, *, lost_half: bool) -> Ending:
        if self._stray_error and not self.chunks:
            return not_a_stream("a JSON error", self._stray_error)
        if broken or lost_half or self.has_content:
            return truncated(broken or "it ended before the answer was finished", self._stray_error)
        return self._empty(relayable=False)

    def _read(self, raw: bytes, now: float) -> Frame:
        reader = self.reader
        if data := self._framer.data(raw) or self._bare_json(raw):
            if not self.chunks:
                reader = self.reader = dialect_for_first_frame(data, type(reader))(reader.request)
            self.chunks += 1
            kind = reader.read(data)
        elif (stray := self._framer.stray(raw)) and not self._note_stray_error(stray):
            kind = OTHER
        else:
            return self._frame(raw, KEEPALIVE)
        if kind >= REASONING:
            self.content_frames += 1
            if reader.blank_run <= MAX_BLANK_RUN:
                self._clocks.progressed(now)
            if self.first_content_at is None:
                self.first_content_at = now
        if kind > self.most:
            self.most = kind
        phase = (self.first_content_at is not None, reader.patient, reader.stage)
        if phase != self._phase:
            self._enter(phase, now)
        return self._frame(raw, kind)

    def _bare_json(self, raw: bytes) -> bytes:
        return self._framer.stray(raw) if self.reader.reads_bare_json else b""

    def _note_stray_error(self, stray: bytes) -> bool:
        """Clients skip an error that isn't framed, so it is quoted in ours."""
        quote = error_message(decode_object(stray))
        self._stray_error = quote or self._stray_error
        return quote is not None

    def _frame(self, raw: bytes, kind: Kind) -> Frame:
        reader = self.reader
        return Frame(
            raw, kind, reader.stage, type(reader), reader.identity, reader.sequence, reader.has_call
        )

    def _enter(self, phase: tuple[bool, bool, Stage], now: float) -> None:
        was_finished = self._phase[2] >= FINISHED
        content, patient, stage = self._phase = phase
        if stage < FINISHED:
            self._clocks.allow(
                allow.for_stream(self._policy, content=content, patient=patient), now
            )
            return
        if not was_finished:
            self._clocks.progressed(now)
        if self.reader.goes_on_after_finish and stage < ENDED:
            self._clocks.allow(allow.for_answer_that_may_go_on(self._policy, patient=patient), now)
        else:
            self._clocks.allow(allow.for_finished_answer(self._policy), now)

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

    def _empty(self, *, relayable: bool) -> Ending:
        reader = self.reader
        facts = {
            "finish_reason": reader.finish_reason and reader.finish_reason[:40],
            "output_tokens": reader.output_tokens,
            "reasoning_tokens": reader.reasoning_tokens,
        }
        shown = ", ".join(f"{k}={'none' if v is None else v}" for k, v in facts.items())
        return Ending(
            fault=Fault.EMPTY,
            what=f"the provider answered 200 with an empty stream: {shown}",
            advice="The fault is the provider's, not the prompt's; if it persists, try another",
            relayable=relayable,
        )
