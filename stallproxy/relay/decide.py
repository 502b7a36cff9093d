"""Finish, retry or fail. One rule: retry only what the client cannot tell was retried.

1. A request that was never sent can always go again. Any other needs a seam to join at.
2. An HTTP error is the SDK's to retry, unless the client has had a 200 or a fallback is at hand.
3. An upstream gets two tries that time out before content, the second with twice the time.
4. Upstreams take turns. One that is barred, or asks for a long wait, is passed over.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final, NamedTuple

from stallproxy.dialects.base import KEEPALIVE, OPEN, REASONING, TEXT, Seen
from stallproxy.dialects.request import Request
from stallproxy.relay.endings import Ending, Fault

MAX_SLOW_STARTS: Final = 2
MAX_DOUBLINGS: Final = 4
MAX_RETRY_AFTER: Final = 60.0


class Seam(Enum):
    """How another attempt could join what the client has seen."""

    UNSEEN = auto()
    SPLICE = auto()
    """The same request again. Reasoning may begin anew."""
    RESUME = auto()
    """A request that carries the text so far."""


class Past(NamedTuple):
    upstream: int
    ending: Ending | None
    """None while it is live."""
    had_content: bool
    ended_at: float

    @property
    def slow_start(self) -> bool:
        """It timed out before content, or still may."""
        clocks = (Fault.STALLED, Fault.NO_PROGRESS)
        return not self.had_content and (self.ending is None or self.ending.fault in clocks)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    history: Sequence[Past]
    """Every attempt so far, in the order in which they began."""
    seam: Seam | None
    started: bool
    """A 200 has gone to the client."""
    upstreams: Sequence[int]
    """In the order of their turns."""
    barred: Collection[int]
    attempts: int
    backoff: float
    now: float
    chance: float
    """A random number from 0 to 1, for the jitter."""


class Plan(NamedTuple):
    upstream: int
    wait: float = 0.0
    stretch: int = 1
    """Multiplies `first_timeout`."""


class Last(Enum):
    FINISH = auto()
    """The reply goes to the client as it is."""
    FAIL = auto()


def find_seam(seen: Seen, request: Request, *, may_resume: bool) -> Seam | None:
    if seen.most is KEEPALIVE:
        return Seam.UNSEEN
    if not seen.dialect.splices or request.choices > 1 or seen.stage is not OPEN:
        return None
    if seen.most is TEXT and may_resume:
        return Seam.RESUME
    return Seam.SPLICE if seen.most <= REASONING else None


def decide(ending: Ending, situation: Situation) -> Plan | Last:
    if _worth_retrying(ending, situation) and (plan := _next_turn(situation)):
        doublings = min(len(situation.history) - 1, MAX_DOUBLINGS)
        backoff = situation.backoff * 2**doublings * (1 - situation.chance / 4)
        return plan._replace(wait=max(plan.wait, backoff))
    return Last.FINISH if ending.relayable else Last.FAIL


def plan_hedge(situation: Situation) -> Plan | None:
    """A second attempt beside a live one, where a retry would be allowed right now."""
    plan = _next_turn(situation) if situation.seam else None
    return plan if plan and not plan.wait else None


def _worth_retrying(ending: Ending, situation: Situation) -> bool:
    if not ending.transient or (ending.sent and situation.seam is None):
        return False
    if ending.http_error:
        return situation.started or (len(situation.upstreams) > 1 and ending.status != 408)
    if ending.is_doubtfully_empty:
        endings = [past.ending for past in situation.history if past.ending]
        return sum(each.is_doubtfully_empty for each in endings) < 2
    return True


def _next_turn(situation: Situation) -> Plan | None:
    history, upstreams = situation.history, situation.upstreams
    if len(history) >= situation.attempts:
        return None
    turn = upstreams.index(history[-1].upstream) + 1
    for upstream in (*upstreams[turn:], *upstreams[:turn]):
        own = [past for past in history if past.upstream == upstream]
        slow_starts = sum(past.slow_start for past in own)
        asked = [past.ended_at + past.ending.retry_after for past in own if past.ending]
        wait = max([situation.now, *asked]) - situation.now
        rested = slow_starts < MAX_SLOW_STARTS and wait <= MAX_RETRY_AFTER
        if rested and upstream not in situation.barred:
            return Plan(upstream, wait, stretch=2 if slow_starts else 1)
    return None
