"""Summing up the trail for each upstream and model."""

import json
import math
import sqlite3
from typing import Final

import msgspec

from stallproxy.config.units import format_duration
from stallproxy.trail.record import Outcome

ENOUGH: Final = 100
"""Healthy streams, below which no timeout is suggested."""
_MARGIN: Final = 2
_FLOOR: Final = 30.0


class Spread(msgspec.Struct):
    p50: int
    p90: int
    p99: int
    max: int


class Suggestion(msgspec.Struct):
    first_timeout: str
    gap_timeout: str


class Group(msgspec.Struct):
    upstream: str | None
    model: str | None
    requests: int = 0
    outcomes: dict[str, int] = {}
    never_answered: dict[str, int] = {}
    """Faults of attempts that had no content yet, mended or not."""
    died_mid_answer: dict[str, int] = {}
    healthy_streams: int = 0
    first_content_ms: Spread | None = None
    longest_gap_ms: Spread | None = None
    suggested: Suggestion | None = None


_REQUESTS: Final = """
    SELECT upstream, model, outcome, count(*), group_concat(first_content_ms),
        group_concat(longest_gap_ms)
    FROM requests INDEXED BY requests_summed WHERE time >= ? GROUP BY upstream, model, outcome
"""
_FAULTS: Final = """
    SELECT upstream, model, fault, mid_answer, count(*) FROM faults INDEXED BY faults_summed
    WHERE time >= ? GROUP BY upstream, model, fault, mid_answer
"""


def summarise(database: sqlite3.Connection, since: str) -> list[Group]:
    """The busiest first."""
    groups: dict[tuple[str | None, str | None], Group] = {}
    for upstream, model, outcome, count, waits, gaps in database.execute(_REQUESTS, [since]):
        group = groups.setdefault((upstream, model), Group(upstream, model))
        group.requests += count
        group.outcomes[outcome] = count
        if outcome == Outcome.OK and waits and gaps:
            _add_timing(group, sorted(json.loads(f"[{waits}]")), sorted(json.loads(f"[{gaps}]")))
    for upstream, model, fault, mid_answer, count in database.execute(_FAULTS, [since]):
        group = groups.setdefault((upstream, model), Group(upstream, model))
        (group.died_mid_answer if mid_answer else group.never_answered)[fault] = count
    return sorted(groups.values(), key=lambda group: -group.requests)


def _add_timing(group: Group, waits: list[int], gaps: list[int]) -> None:
    group.healthy_streams = len(waits)
    group.first_content_ms, group.longest_gap_ms = _spread(waits), _spread(gaps)
    if len(waits) >= ENOUGH:
        group.suggested = Suggestion(_timeout_for(waits[-1]), _timeout_for(gaps[-1]))


def _spread(ordered: list[int]) -> Spread:
    return Spread(
        *(ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 90, 99, 100))
    )


def _timeout_for(longest_ms: int) -> str:
    """From the longest, not a percentile: any percentile would cut some healthy streams."""
    seconds = max(longest_ms / 1000 * _MARGIN, _FLOOR)
    step = 10 if seconds <= 120 else 60
    return format_duration(math.ceil(seconds / step) * step)
