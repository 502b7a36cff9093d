"""The pump: frames from one attempt after another, on their way to the client."""

from time import time
from typing import Final

from stallproxy.dialects.base import Frame, Kind
from stallproxy.dialects.chat.chunks import mirrored, notice
from stallproxy.dialects.chat.resume import Continuation, Overlap, Transcript
from stallproxy.dialects.chat.splice import Splice
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.downstream import Downstream
from stallproxy.proxy.incoming import Incoming
from stallproxy.relay.budget import Claim
from stallproxy.relay.decide import Seam, find_seam
from stallproxy.relay.endings import Ending
from stallproxy.relay.hold import Hold, Keep

_OPENING: Final = 2**12
"""This much is held however short memory is, so that an empty answer is still caught."""


class Delivery:
    def __init__(self, incoming: Incoming, downstream: Downstream, claim: Claim) -> None:
        self.downstream = downstream
        self._incoming, self._claim = incoming, claim
        settings, request = incoming.settings, incoming.request
        retrying = settings.attempts > 1 and request.repeatable and request.wants_stream
        self._keep = Keep[settings.hold.upper()] if retrying else Keep.NOTHING
        self.seam: Seam | None = Seam.UNSEEN if retrying else None
        """How another attempt could join what has gone out."""
        self._hold = self._new_hold()
        self._mirrors = settings.mirror_reasoning
        self._splice: Splice | None = None
        self.continuation: Continuation | None = None
        """What the next attempt asks for, if not what the client did."""
        self._transcript: Transcript | None = None
        if retrying and settings.resume != "off":
            self._transcript = Transcript(settings.resume, max_size=settings.max_hold_size)

    @property
    def has_content(self) -> bool:
        return self.downstream.seen.most >= Kind.REASONING

    async def open(self, attempt: Attempt) -> None:
        """Wait until it is clear what kind of reply this is. Heartbeats start at its 200."""
        if head := await attempt.answer():
            if head.watchable and not head.media_type and self._incoming.request.wants_stream:
                self.downstream.expect_stream(head, self._incoming.dialect)
            await attempt.recognise(head)
            self.expect(attempt)

    def expect(self, attempt: Attempt) -> None:
        if attempt.head and attempt.watch:
            self.downstream.expect_stream(attempt.head, type(attempt.watch.reader))

    async def pump(self, attempt: Attempt) -> Ending:
        """Relay a stream as far as it may go before a decision, and give what to decide on."""
        if attempt.watch and self._keep is Keep.NOTHING:
            self.downstream.start_stream()
        while attempt.watch and not self._hold.has_error:
            if not (frames := await attempt.frames(self._offer)):
                break
            self._deliver(frames)
            await self.downstream.flushed()
        ending = attempt.standing()
        assert ending is not None
        return ending

    def check_seam(self, ending: Ending) -> None:
        """Whether a request can be continued shows only when it is read in full."""
        if ending.transient and self.seam is Seam.RESUME and self._transcript:
            self.continuation = self._transcript.continuation(self._incoming.document() or {})
            self.seam = self.seam if self.continuation else None

    async def finish(self, attempt: Attempt) -> None:
        """Relay what was held, and whatever follows it."""
        assert attempt.watch is not None
        self.downstream.start_stream()
        self._send(self._hold.release())
        await self.pump(attempt)
        self.downstream.end(attempt.watch.sentinel)

    def make_way(self, ending: Ending) -> None:
        """Drop what is held, and get ready to join another attempt on."""
        self._hold = self._new_hold()
        noticed = self._notify(ending)
        if self.seam not in (None, Seam.UNSEEN):
            resumed = self.continuation
            self._splice = Splice(
                self.downstream.seen.identity,
                after_reasoning=self.has_content or noticed,
                overlap=Overlap(resumed.echo, resumed.whitespace) if resumed else None,
            )

    def _offer(self, frames: list[Frame]) -> bool:
        if self.downstream.reply.congested:
            return False
        self._deliver(frames)
        return True

    def _deliver(self, frames: list[Frame]) -> None:
        if self._splice:
            frames = self._splice.rewrite(frames)
        if self._mirrors:
            frames = [mirrored(frame) for frame in frames]
        self._send(self._hold.admit(frames))

    def _notify(self, ending: Ending) -> bool:
        request, settings = self._incoming.request, self._incoming.settings
        downstream = self.downstream
        can_splice = self.seam and downstream.seen.dialect.splices and request.choices == 1
        if not (settings.notices and can_splice):
            return False
        words = f"{ending.fault}, attempt {downstream.attempts + 1} of {settings.attempts}"
        made_up = {"id": f"chatcmpl-{downstream.request_id}", "created": int(time())}
        self._send([notice(words, downstream.seen, made_up | {"model": request.model or ""})])
        return True

    def _new_hold(self) -> Hold:
        claim, limit = self._claim, self._incoming.settings.max_hold_size
        claim.resize(0)
        return Hold(self._keep, fits=lambda n: n <= limit and claim.resize(n, granted=_OPENING))

    def _send(self, frames: list[Frame]) -> None:
        self.downstream.send(frames)
        if self.seam is not None:
            if self._transcript:
                self._transcript.note(frames)
            may_resume = self._transcript is not None and self._transcript.usable
            self.seam = find_seam(
                self.downstream.seen, self._incoming.request, may_resume=may_resume
            )
        if self.seam is None and self._incoming.body:
            self._incoming.let_body_go()
