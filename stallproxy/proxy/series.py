"""The attempts of one request: beginning each, and keeping the books on it."""

import asyncio
import random
from dataclasses import replace
from time import monotonic

from stallproxy.config.units import OFF
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.delivery import Delivery
from stallproxy.proxy.incoming import Incoming
from stallproxy.proxy.shared import Shared
from stallproxy.proxy.tape import Tape
from stallproxy.relay.budget import Claims
from stallproxy.relay.decide import Past, Plan, Situation, plan_hedge
from stallproxy.relay.endings import ABANDONED, Ending, is_transient
from stallproxy.server.guards import RejectedError, from_foreign_page
from stallproxy.server.recording import Recording
from stallproxy.upstream.targets import Target


class Series:
    def __init__(
        self,
        shared: Shared,
        incoming: Incoming,
        delivery: Delivery,
        recording: Recording,
        claims: Claims,
    ) -> None:
        self._shared, self._incoming, self._claims = shared, incoming, claims
        self._delivery, self._recording = delivery, recording
        self._turns = _turns(shared.targets, incoming)
        self._upstream_of: dict[Attempt, int] = {}
        self._unsettled: list[Attempt] = []
        self._interruption: Ending | None = None
        self._pause: asyncio.Future[None] | None = None

    @property
    def first_plan(self) -> Plan:
        return Plan(self._turns[0])

    def begin(self, plan: Plan) -> Attempt:
        incoming, target = self._incoming, self._shared.targets[plan.upstream]
        # A retry takes a new connection: the old ones may all lead to the same sick server.
        pooled = not self._upstream_of and incoming.resendable
        resumed = self._delivery.continuation
        document = resumed.request if resumed else None
        outgoing = target.outgoing(incoming, self._shared.via, pooled=pooled, document=document)
        limits = replace(incoming.limits, first=incoming.limits.first * plan.stretch)
        attempt = Attempt(
            self._shared.upstream,
            incoming,
            outgoing,
            limits,
            continues=self._delivery.has_content,
            on_quiet=self._recording.log_silence,
        )
        if incoming.settings.capture:
            attempt.line.tape = Tape(outgoing, self._claims.new())
        self._upstream_of[attempt] = plan.upstream
        self._unsettled.append(attempt)
        target.health.begin(attempt)
        self._recording.attempts[attempt] = target.name
        self._recording.last = attempt
        self._delivery.downstream.attempts += 1
        if self._interruption:
            attempt.end(self._interruption)
        return attempt

    def hedge(self) -> Attempt | None:
        if plan := plan_hedge(self.situation()):
            self._announce("hedge", plan)
        return self.begin(plan) if plan else None

    def situation(self) -> Situation:
        settings, targets = self._incoming.settings, self._shared.targets
        history = [
            Past(upstream, attempt.standing(), attempt.has_content, attempt.ended or monotonic())
            for attempt, upstream in self._upstream_of.items()
        ]
        return Situation(
            history=history,
            seam=self._delivery.seam,
            started=self._delivery.downstream.started,
            upstreams=self._turns,
            barred=[turn for turn in self._turns if targets[turn].health.barred],
            attempts=settings.attempts,
            backoff=0.0 if settings.backoff == OFF else settings.backoff,
            now=monotonic(),
            chance=random.random(),
        )

    def discard(self, attempt: Attempt) -> None:
        """Its reply will not be relayed, so what stands against it is its ending."""
        attempt.overrule(attempt.standing() or ABANDONED)
        self._settle(attempt)

    async def back_off(self, plan: Plan) -> None:
        self._announce("retry", plan)
        if not self._interruption:
            self._pause = asyncio.get_running_loop().create_future()
            await asyncio.wait([self._pause], timeout=plan.wait)

    def interrupt(self, ending: Ending) -> None:
        """End the live attempts with this, and any that is yet to begin."""
        self._interruption = ending
        if self._pause:
            self._pause.cancel()
        for attempt in self._unsettled:
            attempt.end(ending)

    def close(self) -> None:
        self.interrupt(ABANDONED)
        while self._unsettled:
            self._settle(self._unsettled[0])

    def _announce(self, event: str, plan: Plan) -> None:
        self._recording.log_plan(event, self._shared.targets[plan.upstream].name, plan.wait)

    def _settle(self, attempt: Attempt) -> None:
        self._unsettled.remove(attempt)
        health = self._shared.targets[self._upstream_of[attempt]].health
        health.end(attempt, monotonic(), good=_speaks_well(attempt))
        self._recording.log_fault(attempt)


def _turns(targets: list[Target], incoming: Incoming) -> list[int]:
    turns = [0] if incoming.settings.observe else list(range(len(targets)))
    if from_foreign_page(incoming.http.headers, incoming.settings):
        if targets[0].stores_a_key:
            message = "a web page may not spend the key in upstream: add its host to allowed_hosts"
            raise RejectedError(403, "forbidden", message)
        turns = [turn for turn in turns if not targets[turn].stores_a_key]
    if incoming.request.repeatable:  # any other may need state that only the first has
        turns.sort(key=lambda turn: targets[turn].health.goes_last(monotonic()))
    return turns


def _speaks_well(attempt: Attempt) -> bool | None:
    """None where the ending says nothing about the upstream's health."""
    assert attempt.ending is not None
    if attempt.head and attempt.head.status >= 400:
        return False if is_transient(attempt.head.status) else None
    if attempt.ending.transient:
        return False
    return True if attempt.ending.relayable and not attempt.ending.fault else None
