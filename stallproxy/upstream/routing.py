"""Which upstreams a request may go to, in what order, and what its attempts teach about them."""

from dataclasses import dataclass
from typing import Final

import structlog

from stallproxy.dialects.request import Request
from stallproxy.relay.attempt import Attempt
from stallproxy.relay.endings import Fault, is_transient
from stallproxy.trail.record import clip
from stallproxy.upstream.health import Health
from stallproxy.upstream.targets import Target

MAX_MODELS: Final = 256
"""Clients choose the names, so only the most recently used are remembered."""


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """One request's way to one upstream."""

    target: Target
    model: str | None
    health: Health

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

    def begin(self, attempt: Attempt) -> None:
        self.health.begin(attempt)

    def end(self, attempt: Attempt, now: float) -> None:
        assert attempt.ending is not None
        was_out = self.health.in_outage
        # A connection that timed out may be waiting in an overloaded server's queue.
        burdened = attempt.ending.sent or attempt.ending.status == 504
        self.health.end(attempt, now, good=counts_as_success(attempt), burdened=burdened)
        if self.health.in_outage != was_out:
            event = "unbarred" if was_out else "barred"
            structlog.get_logger().warning(event, upstream=self.name, model=self.model)


class Router:
    """Gives each request its routes, and keeps the statistics of each upstream and model."""

    def __init__(self) -> None:
        self._health: dict[tuple[Target, str | None], Health] = {}

    def routes(
        self, targets: list[Target], request: Request, now: float, *, portable: bool
    ) -> list[Route]:
        """A request that is not `portable` needs the client's own account at the first target."""
        routes = [
            self._route(target, clip(target.model or request.model))
            for target in targets
            if (portable or not target.is_other_account) and not (request.embeds and target.model)
        ]
        if request.repeatable:
            routes.sort(key=lambda route: route.health.goes_last(now))
        return routes

    def _route(self, target: Target, model: str | None) -> Route:
        health = self._health[target, model] = self._health.pop((target, model), Health())
        if len(self._health) > MAX_MODELS:
            del self._health[next(iter(self._health))]
        return Route(target, model, health)


def counts_as_success(attempt: Attempt) -> bool | None:
    """None where the ending says nothing about the upstream's health."""
    ending = attempt.ending
    if ending is None or ending.fault is Fault.OVERLOADED:
        return None
    if attempt.head and attempt.head.status >= 400 and not ending.declined:
        return False if is_transient(attempt.head.status) else None
    if ending.transient:
        return False
    return True if ending.relayable and not ending.fault else None
