"""Summing up the trail for each upstream and model, and for each client."""

import json
import math
import sqlite3
from typing import Final

import msgspec

from stallproxy.config.units import format_duration
from stallproxy.relay.endings import STALLS
from stallproxy.trail.record import Outcome, Try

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


class Stalls(msgspec.Struct):
    """The requests that had a stall, and how long they waited in them."""

    requests: int = 0
    total_ms: int = 0
    longest_ms: int = 0

    def add(self, stall_ms: int) -> None:
        self.requests += 1
        self.total_ms += stall_ms
        self.longest_ms = max(self.longest_ms, stall_ms)


class Sums(msgspec.Struct, kw_only=True):
    """What is counted for any set of requests."""

    requests: int = 0
    outcomes: dict[str, int] = {}
    stalls: Stalls = msgspec.field(default_factory=Stalls)
    backups: dict[str, int] = {}
    """By how their races ended."""


class Client(Sums):
    """The requests of one known client, or of all unknown ones."""

    client: str | None


class Group(Sums):
    """The requests for one model at one upstream."""

    upstream: str | None
    model: str | None
    never_answered: dict[str, int] = {}
    """Faults of attempts that had no content yet, mended or not."""
    died_mid_answer: dict[str, int] = {}
    healthy_streams: int = 0
    first_content_ms: Spread | None = None
    longest_gap_ms: Spread | None = None
    suggested: Suggestion | None = None


class Summary(msgspec.Struct):
    """The whole report. In each list the busiest comes first."""

    since: str | None
    groups: list[Group]
    clients: list[Client]


_REQUESTS: Final = """
    SELECT upstream, model, outcome, count(*), group_concat(first_content_ms),
        group_concat(longest_gap_ms)
    FROM requests WHERE +time >= ? GROUP BY upstream, model, outcome
"""
_FAULTS: Final = """
    SELECT upstream, model, fault, mid_answer, count(*) FROM faults
    WHERE time >= ? GROUP BY upstream, model, fault, mid_answer
"""
_CLIENTS: Final = "SELECT client, outcome, count(*) FROM requests WHERE time >= ? GROUP BY 1, 2"
_STALLED_OR_RACED: Final = """
    SELECT upstream, model, client, stall_ms, tries FROM requests
    WHERE time >= ? AND (stall_ms IS NOT NULL OR attempts > 1)
"""


class _Groups(dict[tuple[str | None, str | None], Group]):
    def __missing__(self, key: tuple[str | None, str | None]) -> Group:
        return self.setdefault(key, Group(*key))


def summarise(database: sqlite3.Connection, since: str) -> Summary:
    groups, clients = _Groups(), dict[str | None, Client]()
    for upstream, model, outcome, count, waits, gaps in database.execute(_REQUESTS, [since]):
        group = groups[upstream, model]
        group.requests += count
        group.outcomes[outcome] = count
        if outcome == Outcome.OK and waits and gaps:
            _add_timing(group, sorted(json.loads(f"[{waits}]")), sorted(json.loads(f"[{gaps}]")))
    for upstream, model, fault, mid_answer, count in database.execute(_FAULTS, [since]):
        group = groups[upstream, model]
        (group.died_mid_answer if mid_answer else group.never_answered)[fault] = count
    for name, outcome, count in database.execute(_CLIENTS, [since]):
        client = clients.setdefault(name, Client(name))
        client.requests += count
        client.outcomes[outcome] = count
    for upstream, model, name, stall_ms, text in database.execute(_STALLED_OR_RACED, [since]):
        tries = msgspec.json.decode(text, type=list[Try])
        if stall_ms is not None:
            # A stall counts against the upstream that had it, not the fallback that mended it.
            stalled = next((each.upstream for each in tries if each.fault in STALLS), upstream)
            groups[stalled, model].stalls.add(stall_ms)
            clients[name].stalls.add(stall_ms)
        for each in tries:
            if each.race:
                for backups in (groups[each.upstream, model].backups, clients[name].backups):
                    backups[each.race] = backups.get(each.race, 0) + 1
    return Summary(
        since or None,
        sorted(groups.values(), key=lambda group: -group.requests),
        sorted(clients.values(), key=lambda client: -client.requests),
    )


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
