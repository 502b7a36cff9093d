"""One upstream stream under watch: bytes in; frames, allowances and a verdict out."""

from stallproxy.dialects.base import MAX_BLANK_RUN, Dialect, Frame, Kind, Stage, Stop, error_message
from stallproxy.dialects.payload import decode_object
from stallproxy.dialects.request import Request
from stallproxy.units import format_size
from stallproxy.watch.clocks import Clocks, Limits
from stallproxy.watch.endings import WHOLE, Ending, Fault, not_a_stream, truncated
from stallproxy.watch.framing import SSEFramer


class Watch:
    def __init__(
        self, dialect: type[Dialect], request: Request, limits: Limits, clocks: Clocks
    ) -> None:
        self.reader = dialect(request)
        self.most = Kind.KEEPALIVE
        self.chunks = 0
        self.first_content_at: float | None = None
        self.ending: Ending | None = None
        self.unterminated = b""
        """What the last frame lacks, should an error have to follow it."""
        self.sentinel = b""
        """What must be added, because the stream was ended before it could send it."""
        self._framer = SSEFramer()
        self._limits = limits
        self._clocks = clocks
        self._phase = (False, False, False)
        clocks.allowances = limits.for_stream(content=False, patient=False)

    @property
    def has_content(self) -> bool:
        return self.first_content_at is not None

    @property
    def finished(self) -> bool:
        return self.reader.stage >= Stage.FINISHED

    def feed(self, data: bytes, now: float) -> list[Frame]:
        frames: list[Frame] = []
        for raw in self._framer.feed(data):
            if len(raw) > self._limits.frame_size:
                self._refuse_frame()
                return frames
            frames.append(self._read(raw, now))
        if len(self._framer.pending) > self._limits.frame_size:
            self._refuse_frame()
        return frames

    def close(self, now: float, *, broken: str | None) -> list[Frame]:
        """The body is over. Gives its remainder, if that is fit to forward."""
        remainder = bytes(self._framer.pending)
        self._framer.pending.clear()
        whole_by_eof = self.reader.ends_at_eof and not broken
        frames = []
        if self._parses(remainder):
            frames.append(self._read(remainder, now))
            self.unterminated = self._framer.missing_end(remainder)
        elif remainder and (self.finished or whole_by_eof):
            frames.append(self._frame(remainder, Kind.KEEPALIVE))
        if self.finished or whole_by_eof:
            self.ending = self.verdict()
        elif not self.chunks and (quote := error_message(decode_object(remainder))):
            self.ending = not_a_stream("a JSON error", quote)
        elif broken or self.has_content or (remainder.strip() and not frames):
            self.ending = truncated(broken or "it ended before the answer was finished")
        else:
            self.ending = self._empty(relayable=False)
        return frames

    def cut(self, ending: Ending) -> Ending:
        """The stream is ended from outside. That takes nothing from a finished answer."""
        if self.ending is None:
            reader = self.reader
            self.ending = self.verdict() if self.finished else ending
            if self.ending.relayable and reader.stage < Stage.ENDED:
                self.sentinel = reader.sentinel
        return self.ending

    def verdict(self) -> Ending:
        """On a finished answer."""
        reader = self.reader
        if reader.error:
            what = "the upstream's stream carried an error"
            return Ending(fault=Fault.UPSTREAM_ERROR, what=what, relayable=True)
        if self.has_content or reader.ends_at_eof or reader.stop is Stop.DELIBERATE:
            return WHOLE
        if reader.stop is Stop.UNEXPLAINED:
            return self._empty(relayable=False)
        if reader.output_tokens or reader.reasoning_tokens:
            return WHOLE
        # With no count, nothing shows whether the model chose to say nothing.
        return self._empty(relayable=reader.output_tokens is None)

    def _read(self, raw: bytes, now: float) -> Frame:
        reader, kind = self.reader, Kind.KEEPALIVE
        if data := self._framer.data(raw):
            self.chunks += 1
            kind = reader.read(data)
            self.most = max(self.most, kind)
            if kind >= Kind.REASONING and reader.blank_run <= MAX_BLANK_RUN:
                self._clocks.progressed(now)
            if kind >= Kind.REASONING and self.first_content_at is None:
                self.first_content_at = now
                self._clocks.longest_silence = 0.0
            phase = (self.has_content, reader.patient, self.finished)
            if phase != self._phase:
                self._enter(phase, now)
        return self._frame(raw, kind)

    def _frame(self, raw: bytes, kind: Kind) -> Frame:
        reader = self.reader
        return Frame(raw, kind, reader.stage, type(reader), reader.identity, reader.sequence)

    def _enter(self, phase: tuple[bool, bool, bool], now: float) -> None:
        content, patient, finished = self._phase = phase
        if finished:
            self._clocks.progressed(now)
            self._clocks.allowances = self._limits.for_finished_answer()
        else:
            self._clocks.allowances = self._limits.for_stream(content=content, patient=patient)

    def _parses(self, remainder: bytes) -> bool:
        data = self._framer.data(remainder)
        return data == b"[DONE]" or decode_object(data) is not None

    def _refuse_frame(self) -> None:
        self._framer.pending.clear()
        too_large = Ending(
            fault=Fault.TOO_LARGE,
            what=f"an upstream frame is larger than {format_size(self._limits.frame_size)}",
            advice="Raise max_frame_size to let it through",
        )
        self.ending = self.verdict() if self.reader.stage >= Stage.ENDED else too_large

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
