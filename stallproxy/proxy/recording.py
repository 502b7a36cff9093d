"""Turning what an exchange went through into log lines and its record."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic
from typing import Final

import structlog
from msgspec.structs import replace

from stallproxy.dialects.base import Kind, Stage
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.downstream import Downstream
from stallproxy.trail.record import Outcome, Record, Try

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
        if attempt.ending and attempt.ending.fault:
            log.warning(
                "fault",
                request_id=self.request_id,
                fault=str(attempt.ending.fault),
                what=attempt.ending.what,
                model=_clip(self.model),
                upstream=self.attempts[attempt],
            )

    def log_plan(self, event: str, upstream: str, wait: float) -> None:
        facts = {"attempt": len(self.attempts) + 1, "upstream": upstream, "wait_ms": _ms(wait)}
        log.info(event, request_id=self.request_id, **facts)

    def record(self, downstream: Downstream) -> Record:
        tries = tuple(map(self._try, self.attempts))
        record = Record(
            request_id=self.request_id,
            time=datetime.fromtimestamp(self.wall_time, UTC).isoformat(timespec="milliseconds"),
            dialect=downstream.seen.dialect.name,
            path=_clip(self.path) or "",
            model=_clip(self.model),
            status=downstream.reply.head.status if downstream.reply.head else None,
            outcome=self._outcome(downstream, tries),
            fault=next((each.fault for each in reversed(tries) if each.fault), None),
            attempts=len(tries),
            tries=tries,
            duration_ms=_ms(monotonic() - self.began),
        )
        return self._with_last(record, self.last) if self.last else record

    def _outcome(self, downstream: Downstream, tries: tuple[Try, ...]) -> Outcome:
        stage = downstream.seen.stage
        if downstream.failed or stage is Stage.FAILED:
            return Outcome.FAILED
        if downstream.reply.head and downstream.reply.head.status >= 400:
            return Outcome.REFUSED
        # The openai SDK leaves at [DONE], without waiting for the end of the body.
        if not downstream.ended and stage < Stage.FINISHED:
            return Outcome.CLIENT_GONE
        mended = self.last and self.last.ending and not self.last.ending.fault
        return Outcome.RECOVERED if mended and any(each.fault for each in tries) else Outcome.OK

    def _try(self, attempt: Attempt) -> Try:
        content_at = attempt.watch.first_content_at if attempt.watch else None
        fault = attempt.ending.fault if attempt.ending else None
        return Try(
            upstream=self.attempts[attempt],
            status=attempt.head.status if attempt.head else None,
            fault=fault.value if fault else None,
            start_ms=_ms(attempt.began - self.began),
            first_content_ms=_ms(content_at - attempt.began) if content_at else None,
            duration_ms=_ms((attempt.ended or monotonic()) - attempt.began),
        )

    def _with_last(self, record: Record, attempt: Attempt) -> Record:
        record = replace(
            record,
            upstream=self.attempts[attempt],
            bytes=attempt.bytes,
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


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _clip(text: str | None) -> str | None:
    """Strangers chose these words: keep them short, and fit to be stored and shown."""
    return text and "".join(c if c.isprintable() else "?" for c in text[:MAX_TEXT])
