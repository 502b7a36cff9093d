"""What `/_stallproxy/streams` and the status page are told about the present."""

from collections.abc import Iterable
from typing import Any

from stallproxy.config.units import OFF, millis
from stallproxy.config.upstreams import Upstream
from stallproxy.relay.relay import Relay
from stallproxy.server.recording import Recording
from stallproxy.server.suspicion import Reading, Suspicion, read_clock
from stallproxy.trail.record import OpenRequest, clip
from stallproxy.upstream.forwarding import public


def describe_upstream(upstream: Upstream) -> dict[str, Any]:
    return {
        "prefix": upstream.prefix,
        "url": public(upstream.url),
        "fallbacks": [public(each.url) for each in upstream.settings.fallbacks or ()],
        "observe": upstream.settings.observe,
        "race_after": upstream.race_delays,
    }


def open_requests(recordings: Iterable[Recording], now: float) -> list[OpenRequest]:
    """The most suspicious comes first, and otherwise the oldest."""

    def rank(request: OpenRequest) -> tuple[int, float, int]:
        suspicion = Suspicion[request.suspicion.upper()]
        used = request.clock_ms / (request.clock_limit_ms or OFF) if suspicion else 0
        return suspicion, used, request.elapsed_ms

    return sorted((_so_far(each, now) for each in recordings), key=rank, reverse=True)


def _so_far(recording: Recording, now: float) -> OpenRequest:
    relay = recording.relay
    live = relay.attempts.leader.clocks if relay and not relay.attempts.leader.ending else None
    reading: Reading | None = read_clock(live, now) if live else None
    retry_in = _limit(max(relay.retry_at - now, 0)) if relay else None
    idle = Suspicion.NONE if retry_in is None else Suspicion.QUIET
    return OpenRequest(
        request_id=recording.request_id,
        path=clip(recording.path) or "",
        model=clip(recording.model),
        upstream=relay.attempts.leader.route.name if relay else None,
        phase=_phase(relay) if relay else "receiving",
        attempts=len(relay.attempts) if relay else 0,
        silence_ms=millis(live.silence(now)) if live else 0,
        limit_ms=_limit(live.allowances.silence.seconds) if live else None,
        elapsed_ms=millis(now - recording.began),
        client=recording.client,
        clock=reading.clock if reading else None,
        clock_ms=millis(reading.seconds) if reading else 0,
        clock_limit_ms=_limit(reading.limit.seconds) if reading else None,
        suspicion=(reading.suspicion if reading else idle).name.lower(),
        backup=bool(relay and relay.race.backup),
        retry_in_ms=retry_in,
        tries=tuple(recording.try_of(each, relay, now) for each in relay.attempts) if relay else (),
    )


def _limit(seconds: float) -> int | None:
    return None if seconds == OFF else millis(seconds)


def _phase(relay: Relay) -> str:
    attempt = relay.attempts.leader
    if relay.reply.paused:
        return "waiting_for_client"
    if attempt.ending:
        return "closing" if relay.reply.ended else "backing_off"
    if attempt.head is None:
        return "waiting_for_headers" if attempt.is_connected else "connecting"
    if attempt.watch and attempt.watch.finished:
        return "finished"
    return "waiting_for_content" if attempt.watch and not attempt.has_content else "streaming"
