"""Turning what an exchange went through into log lines and its record."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic
from typing import Final

import structlog
from msgspec.structs import replace

from stallproxy.config.units import OFF
from stallproxy.dialects.base import Kind, Stage
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.downstream import Downstream
from stallproxy.relay.clocks import Allowance
from stallproxy.relay.endings import CHECK_BASE_URL, Fault
from stallproxy.server.guards import RejectedError
from stallproxy.trail.capture import About, Capture
from stallproxy.trail.record import OpenRequest, Outcome, Record, Try, printable, stamp

log: Final = structlog.get_logger()
MAX_TEXT: Final = 200


@dataclass(slots=True)
class Recording:
    request_id: str
    path: str
    wall_time: float
    began: float
    model: str | None = None
    attempts: dict[Attempt, str] = field(default_factory=dict)
    """Each with its upstream."""
    last: Attempt | None = None
    """The one that the reply is from."""

    def log_fault(self, attempt: Attempt) -> None:
        facts = {"request_id": self.request_id, "model": _clip(self.model)}
        facts["upstream"] = self.attempts[attempt]
        if (ending := attempt.spared or attempt.ending) and ending.fault:
            facts |= {"fault": str(ending.fault), "what": printable(ending.what)}
            log.warning("observed" if attempt.spared else "fault", **facts, advice=ending.advice)
        elif (head := attempt.head) and head.media_type == "text/html" and 300 <= head.status < 500:
            what = f"the upstream answered {head.status} with a web page"
            log.warning("hint", **facts, what=what, advice=CHECK_BASE_URL)

    def log_rejection(self, error: RejectedError) -> None:
        log.warning("rejected", request_id=self.request_id, what=printable(str(error)[:MAX_TEXT]))

    def log_silence(self, silence: float, allowance: Allowance) -> None:
        facts = {"silence_ms": _ms(silence), "limit_ms": _ms(allowance.seconds)}
        log.info("silence", request_id=self.request_id, model=_clip(self.model), **facts)

    def log_plan(self, event: str, upstream: str, wait: float) -> None:
        facts = {"attempt": len(self.attempts) + 1, "upstream": upstream, "wait_ms": _ms(wait)}
        log.info(event, request_id=self.request_id, **facts)

    def so_far(self, downstream: Downstream) -> OpenRequest:
        attempt = next((each for each in self.attempts if not each.ending), self.last)
        now = monotonic()
        live = attempt.clocks if attempt and not attempt.ending else None
        limit = live.allowances.silence.seconds if live else OFF
        return OpenRequest(
            request_id=self.request_id,
            path=_clip(self.path) or "",
            model=_clip(self.model),
            upstream=self.attempts[attempt] if attempt else None,
            phase=_phase(attempt, downstream),
            attempts=len(self.attempts),
            silence_ms=_ms(live.silence(now)) if live else 0,
            limit_ms=None if limit == OFF else _ms(limit),
            elapsed_ms=_ms(now - self.began),
        )

    def captures(self, record: Record) -> list[Capture]:
        found = []
        for number, (attempt, tried) in enumerate(zip(self.attempts, record.tries, strict=True), 1):
            tape = attempt.line.tape
            if tape and attempt.reached and tried.fault and tried.fault != Fault.SHUTDOWN:
                about = About(
                    time=record.time,
                    request_id=self.request_id,
                    attempt=number,
                    upstream=tried.upstream,
                    path=record.path,
                    model=record.model,
                    fault=tried.fault,
                    clipped=tape.clipped,
                )
                found.append(Capture(about, tape.events, tape.secrets))
        return found

    def record(self, downstream: Downstream, ended: float) -> Record:
        tries = tuple(map(self._try, self.attempts))
        record = Record(
            request_id=self.request_id,
            time=stamp(datetime.fromtimestamp(self.wall_time, UTC)),
            dialect=downstream.seen.dialect.name,
            path=_clip(self.path) or "",
            model=_clip(self.model),
            status=downstream.reply.head.status if downstream.reply.head else None,
            outcome=self._outcome(downstream, tries),
            fault=next((each.fault for each in reversed(tries) if each.fault), None),
            attempts=len(tries),
            tries=tries,
            duration_ms=_ms(ended - self.began),
        )
        return self._with_last(record, self.last) if self.last else record

    def _outcome(self, downstream: Downstream, tries: tuple[Try, ...]) -> Outcome:
        stage = downstream.seen.stage
        if (
            downstream.failed
            or stage is Stage.FAILED
            or (self.last and _relayed_no_answer(self.last))
        ):
            return Outcome.FAILED
        if downstream.reply.head and downstream.reply.head.status >= 400:
            return Outcome.REFUSED
        # The openai SDK leaves at [DONE], without waiting for the end of the body.
        if not downstream.ended and stage < Stage.FINISHED:
            return Outcome.CLIENT_GONE
        mended = self.last and not _fault(self.last)
        return Outcome.RECOVERED if mended and any(each.fault for each in tries) else Outcome.OK

    def _try(self, attempt: Attempt) -> Try:
        content_at = attempt.watch.first_content_at if attempt.watch else None
        fault = _fault(attempt)
        return Try(
            upstream=self.attempts[attempt],
            status=attempt.head.status if attempt.head else None,
            fault=fault.value if fault else None,
            mid_answer=fault is not None and attempt.had_content,
            start_ms=_ms(attempt.began - self.began),
            first_content_ms=_ms(content_at - attempt.began) if content_at else None,
            duration_ms=_ms((attempt.ended or monotonic()) - attempt.began),
        )

    def _with_last(self, record: Record, attempt: Attempt) -> Record:
        record = replace(
            record,
            upstream=self.attempts[attempt],
            bytes=attempt.line.size,
            silence_ms=_ms(attempt.silence),
            paused_ms=_ms(attempt.clocks.paused_total),
            upstream_request_id=_clip(attempt.upstream_request_id),
        )
        if (watch := attempt.watch) is None:
            return record
        content_at = watch.first_content_at
        return replace(
            record,
            chunks=watch.chunks,
            first_content_ms=_ms(content_at - self.began) if content_at else None,
            longest_gap_ms=_ms(attempt.clocks.longest_silence) if watch.has_content else None,
            finish_reason=_clip(watch.reader.finish_reason),
            output_tokens=watch.reader.output_tokens,
            reasoning_tokens=watch.reader.reasoning_tokens,
            thread_id=_clip(watch.reader.thread_id),
            run_id=_clip(watch.reader.run_id),
            reasoning_only=watch.most in (Kind.REASONING, Kind.SEALED_REASONING),
        )


def _fault(attempt: Attempt) -> Fault | None:
    ending = attempt.spared or attempt.ending
    return ending.fault if ending else None


def _relayed_no_answer(attempt: Attempt) -> bool:
    """Under `observe`, a reply can be relayed to its end and still be no answer."""
    faults = (Fault.TRUNCATED, Fault.EMPTY, Fault.NOT_A_STREAM)
    endings = (attempt.spared, attempt.ending) if attempt.spared else ()
    return any(each and each.fault in faults and not each.relayable for each in endings)


def _phase(attempt: Attempt | None, downstream: Downstream) -> str:
    if attempt is None:
        return "receiving"
    if downstream.reply.congested:
        return "waiting_for_client"
    if attempt.ending:
        return "closing" if downstream.ended else "backing_off"
    if attempt.head is None:
        return "waiting_for_headers" if attempt.reached else "connecting"
    if attempt.watch and attempt.watch.finished:
        return "finished"
    return "waiting_for_content" if attempt.watch and not attempt.has_content else "streaming"


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _clip(text: str | None) -> str | None:
    """Strangers chose these words: keep them short, and fit to be stored and shown."""
    return text and printable(text[:MAX_TEXT])
