"""Which upstreams a request may go to, in what order, and what its attempts teach about them."""

from collections import Counter
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Final

import structlog

from stallproxy.dialects.request import Request
from stallproxy.relay.clocks import Allowances
from stallproxy.relay.endings import Fault, is_transient
from stallproxy.relay.route import Lesson
from stallproxy.relay.upstream_errors import PREFILL_REFUSED
from stallproxy.trail.record import clip
from stallproxy.upstream.health import Health
from stallproxy.upstream.pace import BackupBudget, Pace
from stallproxy.upstream.targets import Target

MAX_MODELS: Final = 256
"""Clients choose the names, so only the most recently used are remembered."""
HABIT_AFTER: Final = 20


@dataclass(slots=True)
class Statistics:
    """What is known of one upstream and model."""

    health: Health = field(default_factory=Health)
    pace: Pace = field(default_factory=Pace)
    budget: BackupBudget = field(default_factory=BackupBudget)
    reasons_given: Counter[str] = field(default_factory=Counter)
    """For each dialect, how many whole answers in a row have had a finish reason."""


class Route:
    """One request's way to one upstream."""

    def __init__(
        self, target: Target, model: str | None, request: Request, known: Statistics
    ) -> None:
        self.target, self.model, self.health = target, model, known.health
        self._request, self._pace, self._budget = request, known.pace, known.budget
        self._reasons_given = known.reasons_given
        self._number: int | None = None
        self._may_restart = True

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def is_fallback(self) -> bool:
        return self.target.is_fallback

    def is_barred(self, now: float) -> bool:
        return self.health.is_barred(now)

    def note_retry(self, now: float) -> None:
        self.health.note_retry(now)

    def begin(self, attempt: object) -> None:
        self.health.begin(attempt)
        if self._number is None:
            self._number = self._budget.count_request()
            if self._request.client.retries and self._request.wants_stream:
                # A slow model must not be restarted twice in a row.
                self._may_restart, self._budget.restarted = not self._budget.restarted, False

    def end(self, attempt: object, lesson: Lesson, now: float) -> None:
        was_out = self.health.in_outage
        # A connection that timed out may be waiting in an overloaded server's queue.
        reached = lesson.ending.sent or lesson.ending.status == HTTPStatus.GATEWAY_TIMEOUT
        self.health.end(attempt, now, good=counts_as_success(lesson), reached=reached)
        if self.health.in_outage != was_out:
            event = "unbarred" if was_out else "barred"
            structlog.get_logger().warning(event, upstream=self.name, model=self.model)
        if lesson.waits:
            self._pace.learn(lesson.waits)
        if lesson.gave_reason:
            self._reasons_given[lesson.dialect] += 1
        elif lesson.gave_reason is not None:
            self._reasons_given[lesson.dialect] = 0

    def always_gives_reason(self, dialect: str) -> bool:
        return self._reasons_given[dialect] >= HABIT_AFTER

    def suspicious_waits(self, allowances: Allowances) -> tuple[float, float]:
        return self._pace.suspicious_waits(allowances)

    def allows_backup(self, *, joins: bool) -> bool:
        return (joins or self._may_restart) and not self._budget.is_spent

    def note_backup(self) -> None:
        self._budget.charge(self._number or 0)

    def note_win(self, *, joins: bool) -> None:
        if joins:
            self._budget.refund(self._number or 0)
        else:
            self._budget.restarted = True


class Router:
    """Gives each request its routes, and keeps the statistics of each upstream and model."""

    def __init__(self) -> None:
        self._known: dict[tuple[Target, str | None], Statistics] = {}

    def routes(
        self, targets: list[Target], request: Request, now: float, *, portable: bool
    ) -> list[Route]:
        """A request that is not `portable` needs the client's own account at the first target."""
        routes = [
            self._route(target, request)
            for target in targets
            if (portable or not target.is_other_account) and not (request.embeds and target.model)
        ]
        if request.repeatable:
            routes.sort(key=lambda route: route.health.goes_last(now))
        return routes

    def _route(self, target: Target, request: Request) -> Route:
        key = (target, clip(target.model or request.model))
        known = self._known.pop(key) if key in self._known else Statistics()
        self._known[key] = known
        if len(self._known) > MAX_MODELS:
            del self._known[next(iter(self._known))]
        return Route(*key, request, known)


def counts_as_success(lesson: Lesson) -> bool | None:
    """None where the ending says nothing about the upstream's health."""
    ending, status = lesson.ending, lesson.status or 0
    if ending.outrun or ending.fault is Fault.OVERLOADED or ending is PREFILL_REFUSED:
        return None
    if status >= 400 and not ending.declined:
        return False if is_transient(status) else None
    if ending.transient:
        return False
    return True if ending.is_whole else None
