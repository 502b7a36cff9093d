"""Turning what a request went through into log lines, its record and its captures."""

import asyncio
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Final

import structlog
from msgspec.structs import replace

from stallproxy.config.units import OFF, millis
from stallproxy.dialects import dialect_for_path
from stallproxy.dialects.base import Flaw, Kind, Stage
from stallproxy.relay.attempt import Attempt, Role
from stallproxy.relay.budget import Claim
from stallproxy.relay.endings import ABANDONED, CHECK_BASE_URL, STALLS, Ending, Fault
from stallproxy.relay.observed import ObservedAttempt
from stallproxy.relay.relay import Relay
from stallproxy.server.guards import RejectedError
from stallproxy.server.suspicion import Suspicion, quiet_time, read_clock
from stallproxy.trail.capture import About, Capture, CaptureBuffer
from stallproxy.trail.record import Outcome, Record, Try, clip, printable, stamp

_log: Final = structlog.get_logger()
# Codex probes for a WebSocket before each session, and a 426 is the answer that it expects.
_UNFORWARDED: Final = {None: Outcome.CLIENT_GONE, 426: Outcome.REFUSED}


@dataclass(slots=True)
class Recording:
    """Follows one request from its arrival, logs its events, and makes its record at the end."""

    request_id: str
    path: str
    wall_time: float
    began: float
    client: str | None
    model: str | None = None
    status: int | None = None
    relay: Relay | None = None
    """None until the request has been admitted."""
    captures: dict[Attempt, CaptureBuffer] = field(default_factory=dict)

    def log(self, event: str, **facts: object) -> None:
        _log.info(event, request_id=self.request_id, model=clip(self.model), **facts)

    def log_fault(self, attempt: Attempt) -> None:
        facts = {"request_id": self.request_id, "model": clip(self.model)}
        facts["upstream"] = attempt.route.name
        if (finding := attempt.finding) and (ending := finding.ending).fault:
            facts |= {"fault": str(ending.fault), "what": printable(ending.what)}
            _log.warning(
                "observed" if _observed(attempt) else "fault", **facts, advice=ending.advice
            )
        elif (head := attempt.head) and head.media_type == "text/html" and 300 <= head.status < 500:
            what = f"the upstream answered {head.status} with a web page"
            _log.warning("hint", **facts, what=what, advice=CHECK_BASE_URL)

    def log_signature(self) -> None:
        what = "the request is signed with AWS SigV4, which covers the proxy's host and so fails"
        advice = "Use a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK)"
        _log.warning("hint", request_id=self.request_id, what=what, advice=advice)

    def log_rejection(self, error: RejectedError) -> None:
        log = _log.info if error.status in _UNFORWARDED else _log.warning
        log("rejected", request_id=self.request_id, what=clip(str(error)))

    def finish(self, ended: float) -> tuple[Record, list[Capture]]:
        relay, self.relay = self.relay, None  # this breaks the cycle through the relay's IO
        record = Record(
            request_id=self.request_id,
            time=stamp(datetime.fromtimestamp(self.wall_time, UTC)),
            dialect=(relay.reply.seen.dialect if relay else dialect_for_path(self.path)).name,
            path=clip(self.path) or "",
            model=clip(self.model),
            status=self.status,
            outcome=_UNFORWARDED.get(self.status, Outcome.FAILED),
            client=self.client,
            duration_ms=millis(ended - self.began),
        )
        if relay is None:
            return record, []
        faults = [*_faults(relay), relay.told.fault if relay.told else None]
        outcome = _outcome(relay)
        record = replace(
            self._with_leader(record, relay.attempts.leader),
            outcome=outcome,
            fault=next((fault.value for fault in reversed(faults) if fault), None),
            attempts=len(relay.attempts),
            tries=tuple(self.try_of(attempt, relay, ended) for attempt in relay.attempts),
            stall_ms=millis(_time_in_stalls(relay, outcome)) or None,
        )
        return record, list(self._captures(record, list(relay.attempts)))

    def try_of(self, attempt: Attempt, relay: Relay, now: float) -> Try:
        """An attempt that is still live is described as it stands now."""
        until = attempt.ended if attempt.ending else now
        content_at = attempt.watch.first_content_at if attempt.watch else None
        fault, finding = _fault(attempt), attempt.finding
        race = relay.race.results.get(attempt)
        return Try(
            upstream=attempt.route.name,
            status=attempt.head.status if attempt.head else None,
            fault=fault.value if fault else None,
            mid_answer=bool(fault and finding and finding.had_content),
            start_ms=millis(attempt.began - self.began),
            first_content_ms=millis(content_at - attempt.began) if content_at else None,
            duration_ms=millis(until - attempt.began),
            backup=attempt.role is not Role.IN_TURN,
            race=race.value if race else None,
            quiet_ms=millis(quiet_time(attempt.clocks, until)),
        )

    def _with_leader(self, record: Record, attempt: Attempt) -> Record:
        record = replace(
            record,
            upstream=attempt.route.name,
            bytes=attempt.size,
            silence_ms=millis(attempt.finding.silence) if attempt.finding else 0,
            paused_ms=millis(attempt.clocks.paused_total),
            upstream_request_id=clip(attempt.head.request_id) if attempt.head else None,
        )
        if (watch := attempt.watch) is None:
            return record
        content_at = watch.first_content_at
        return replace(
            record,
            chunks=watch.chunks,
            first_content_ms=millis(content_at - self.began) if content_at else None,
            longest_gap_ms=millis(attempt.clocks.longest_gap) if watch.has_content else None,
            finish_reason=clip(watch.reader.finish_reason),
            output_tokens=watch.reader.output_tokens,
            reasoning_tokens=watch.reader.reasoning_tokens,
            thread_id=clip(watch.reader.thread_id),
            run_id=clip(watch.reader.run_id),
            reasoning_only=watch.highest in (Kind.REASONING, Kind.SEALED_REASONING),
        )

    def _captures(self, record: Record, attempts: list[Attempt]) -> Iterator[Capture]:
        for attempt, kept in self.captures.items():
            fault, ending = _fault(attempt), attempt.ending
            if fault in (None, Fault.SHUTDOWN) or not (attempt.head or (ending and ending.sent)):
                kept.claim.resize(0)
                continue
            about = About(
                time=record.time,
                request_id=self.request_id,
                attempt=attempts.index(attempt) + 1,
                upstream=attempt.route.name,
                path=record.path,
                model=record.model,
                fault=str(fault),
                clipped=kept.clipped,
            )
            capture = Capture(about, kept.events, kept.secrets)
            weakref.finalize(capture, _release, asyncio.get_running_loop(), kept.claim)
            yield capture


def _release(loop: asyncio.AbstractEventLoop, claim: Claim) -> None:
    """A capture counts as buffered until the thread that saves it has let it go."""
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(claim.resize, 0)


def _outcome(relay: Relay) -> Outcome:
    reply, stage = relay.reply, relay.reply.seen.stage
    gave_up = relay.attempts.leader.watch and relay.attempts.leader.watch.flaw is Flaw.FAILED_FINISH
    if (
        reply.failed
        or stage is Stage.FAILED
        or gave_up
        or _relayed_no_answer(relay.attempts.leader)
    ):
        return Outcome.FAILED
    if reply.head and reply.head.status >= 400:
        return Outcome.REFUSED
    # The openai SDK leaves at [DONE], without waiting for the end of the body.
    if not reply.ended and stage < Stage.FINISHED:
        return Outcome.CLIENT_GONE
    mended = not _fault(relay.attempts.leader) and any(_faults(relay))
    return Outcome.RECOVERED if mended else Outcome.OK


def _fault(attempt: Attempt) -> Fault | None:
    return attempt.finding.ending.fault if attempt.finding else None


def _observed(attempt: Attempt) -> Ending | None:
    """Under `observe`, the fault for which the attempt would have been cut."""
    if isinstance(attempt, ObservedAttempt) and attempt.first_fault:
        return attempt.first_fault.ending
    return None


def _faults(relay: Relay) -> list[Fault | None]:
    """A backup that failed changed nothing for the request, so its fault is left out."""
    return [_fault(attempt) for attempt in filter(relay.attempts.is_counted, relay.attempts)]


def _time_in_stalls(relay: Relay, outcome: Outcome) -> float:
    """Seconds without content that ended in a stall's fault, or in the client giving up."""
    leader = relay.attempts.leader
    stalled = {
        each for each in filter(relay.attempts.is_counted, relay.attempts) if _fault(each) in STALLS
    }
    was_suspicious = read_clock(leader.clocks, leader.ended).suspicion > Suspicion.NONE
    if outcome is Outcome.CLIENT_GONE and leader.ending is ABANDONED and was_suspicious:
        stalled.add(leader)
    total, counted_until = 0.0, -OFF
    for attempt in sorted(stalled, key=lambda each: each.ended):
        quiet = quiet_time(attempt.clocks, attempt.ended)
        if _observed(attempt):  # under `observe` the stream may have gone on after its stall
            waits = attempt.clocks.longest.values()
            quiet = max(quiet, *(max(each.silence, each.progress) for each in waits))
        total += min(quiet, attempt.ended - counted_until)  # a hedge stalls beside its leader
        counted_until = attempt.ended
    return total


def _relayed_no_answer(attempt: Attempt) -> bool:
    """Under `observe`, a reply can be relayed to its end and still be no answer."""
    faults = (Fault.TRUNCATED, Fault.EMPTY, Fault.NOT_A_STREAM, Fault.UPSTREAM_ERROR)
    endings = (_observed(attempt), attempt.ending) if _observed(attempt) else ()
    return any(each and each.fault in faults and not each.relayable for each in endings)
