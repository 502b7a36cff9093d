"""When a backup starts beside a silent leader, and which of the two wins.

A dead stream and a thinking model look the same. So the leader is kept open, and is given up only
when the backup has shown that the silence was not needed. The first rule that fits decides:

1. The leader has content again, or finishes: the backup was needless.
2. The backup fails: it is dropped, and the leader goes on as if nothing had happened.
3. The leader fails: the backup takes over, if it can be joined on.
4. The backup has content, and the leader never had any: the backup wins.
5. The backup finishes a whole answer, with content: it wins. Getting further is not enough, since
   it may be about to think for just as long.

A silence gets one backup and a request gets three. Each needless one doubles the threshold.
"""

from enum import StrEnum, auto
from typing import Final

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF
from stallproxy.relay.attempt import Attempt
from stallproxy.relay.clocks import Period

MAX_BACKUPS: Final = 3


class Result(StrEnum):
    """How a race ended for the backup."""

    WON = auto()
    NEEDLESS = auto()
    FAILED = auto()


class Race:
    """The backups of one request. A hedge is one that starts at a set time, before any content."""

    def __init__(self, policy: Policy, *, allowed: bool) -> None:
        self.backup: Attempt | None = None
        self.hedge_at = OFF
        self.is_on = allowed and policy.race_after != OFF
        self._policy = policy
        self._started = 0
        self._factor = 1
        self._not_before = -OFF
        self._raced_silence: tuple[Attempt, float] | None = None
        self._content_before = 0

    def next_timer(self, leader: Attempt, now: float) -> float:
        """When a backup could next be due, if the leader stays silent."""
        clocks = leader.clocks
        if self.backup or not self.is_on or clocks.allowances.period is Period.FINISHED:
            return OFF
        silence, progress = self._thresholds(leader)
        if self._raced_silence == (leader, clocks.progress_at):
            return now + min(silence, progress)  # a new silence could begin at any moment
        return max(min(clocks.deadlines(silence, progress)), self._not_before)

    def postpone(self, leader: Attempt, now: float) -> None:
        """No backup is allowed right now. That may change, so look again later."""
        self._not_before = now + min(self._thresholds(leader))

    def start(self, leader: Attempt, backup: Attempt) -> None:
        self.backup, self._content_before = backup, leader.content_frames
        self._raced_silence = (leader, leader.clocks.progress_at)
        self._started += 1
        self.is_on &= self._started < MAX_BACKUPS

    def judge(self, leader: Attempt, backup: Attempt, *, joins: bool) -> Result | None:
        """Apply the rules above. None while the race is open."""
        ours, theirs = leader.verdict, backup.verdict
        if leader.content_frames > self._content_before:
            self._factor *= 2
            return Result.NEEDLESS
        if not ours.fault if ours else leader.has_finished_answer:
            return Result.NEEDLESS
        if theirs and (theirs.fault or not backup.has_content):
            return Result.FAILED
        if ours:
            return Result.WON if joins else Result.NEEDLESS
        if theirs or (joins and backup.has_content and not leader.has_content):
            return Result.WON
        return Result.FAILED if backup.overflows else None

    def _thresholds(self, leader: Attempt) -> tuple[float, float]:
        """The waits for any byte and for content that are suspicious."""
        silence, progress = OFF, 0.0
        if self._policy.race_is_learned:
            silence, progress = leader.route.suspicious_waits(leader.clocks.allowances)
        floor = self._policy.race_after
        return max(silence, floor) * self._factor, max(progress, floor) * self._factor
