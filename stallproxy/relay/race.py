"""When a backup starts beside a silent leader, and which of the two wins.

A dead stream and a thinking model look the same. So the leader is kept open, and is given up only
when the backup has shown that the silence was not needed. The first rule that fits decides:

1. The leader makes progress again, or finishes: the backup was needless.
2. The backup fails: it is dropped, and the leader goes on as if nothing had happened.
3. The leader fails: the backup takes over, if it can be joined on.
4. The backup has content, and the leader never had any: the backup wins.
5. The backup finishes a whole answer, with content: it wins. Getting further is not enough, since
   it may be about to think for just as long.

A leader that is looping counts as silent, but only for a backup that can be joined on. A call that
asks for no stream has no content until its whole document has come.

A winner that cannot be joined on *restarts* the request: the client is told of the stall, and the
winner's answer is kept for its repeat.

A request gets three backups, one at a time. A silence gets one, not counting those that fail
before content. Each time that the leader wakes, the threshold doubles.
"""

from dataclasses import replace
from enum import StrEnum, auto
from typing import Final, NamedTuple

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF
from stallproxy.relay.attempt import Attempt, Role
from stallproxy.relay.attempts import Attempts
from stallproxy.relay.clocks import Period
from stallproxy.relay.decide import Plan, plan_backup, plan_hedge
from stallproxy.relay.endings import STALL, Ending, looping, outrun
from stallproxy.relay.io import IO, Answer
from stallproxy.relay.reply import Joint, Reply

MAX_BACKUPS: Final = 3


class Result(StrEnum):
    """How a race ended for the backup."""

    WON = auto()
    NEEDLESS = auto()
    FAILED = auto()


class Backup(NamedTuple):
    """An attempt that runs beside the leader."""

    attempt: Attempt
    joint: Joint | None
    """How it is to be joined on. With none, its win makes the client ask again: a restart."""
    leader_steps: int
    """The leader's progress when it began."""


class Race:
    """Owns each backup of one request, from its start to its result.

    A hedge is a backup that starts at a set time, before any content.
    """

    def __init__(self, io: IO, attempts: Attempts, reply: Reply, policy: Policy) -> None:
        self.backup: Backup | None = None
        self.results: dict[Attempt, Result] = {}
        self._io = io
        self._attempts = attempts
        self._reply = reply
        self._policy = policy
        self._is_on = reply.may_retry and policy.race_after != OFF
        self._hedge_at = OFF
        self._factor = 1
        self._not_before = -OFF
        self._raced_silence: object = None

    @property
    def may_restart(self) -> bool:
        """A backup may yet be of use once nothing can be joined on."""
        has_backups = self._has_backups_left or self.backup is not None
        return has_backups and self._reply.client_retries

    @property
    def has_successor(self) -> bool:
        """A backup would take over if the leader failed now."""
        return self.backup is not None and self._joins(self.backup)

    def forecast(self, now: float) -> float:
        """When a backup would really start, if the leader has no more content."""
        leader = self._attempts.leader
        due = OFF
        if self._hedge_at != OFF and self._plan_hedge(now):
            due = self._hedge_at
        if not self._may_start or self._is_raced(leader):
            return due
        if plan := self._plan_backup(leader, self._joint(leader), now):
            return min(due, max(self._next_look(now), now + plan.wait))
        return due

    def on_new_leader(self, now: float) -> None:
        """The first attempt or a retry has begun."""
        # A hedge has no budget, and would double every call that takes its time.
        may_hedge = self._reply.seam and not self._reply.holds_document
        self._hedge_at = now + self._policy.hedge_after if may_hedge else OFF

    def next_timer(self, now: float) -> float:
        return min(self._hedge_at, self._next_look(now))

    def on_timer(self, now: float) -> None:
        if now >= self._hedge_at:
            self._hedge(now)
        elif now >= self._next_look(now):
            self._back_up(now)

    def settle(self, now: float) -> Ending | None:
        """End the race if it is decided. After a restart, gives the fault to tell the client of.

        A winner that can be joined on is the leader when this returns.
        """
        backup = self.backup
        if backup is None or (result := self._judge(backup)) is None:
            return None
        self._finish(backup, result)
        if result is Result.WON:
            return self._win(backup, now)
        if result is Result.FAILED and _failed_before_content(backup.attempt):
            self._raced_silence = None
        self._attempts.close(backup.attempt, now)
        return None

    def cancel(self, now: float) -> None:
        """The request is over."""
        if backup := self.backup:
            self._finish(backup, Result.NEEDLESS)
            self._attempts.close(backup.attempt, now)

    # The start

    @property
    def _has_backups_left(self) -> bool:
        return self._is_on and len(self.results) + bool(self.backup) < MAX_BACKUPS

    def _next_look(self, now: float) -> float:
        """When a backup could next be due."""
        if not self._may_start:
            return OFF
        leader = self._attempts.leader
        if self._is_raced(leader):
            return now + min(self._thresholds(leader))  # a new silence could begin at any moment
        return max(self._suspicious_at(leader), self._not_before)

    @property
    def _may_start(self) -> bool:
        if self.backup or self._reply.paused or not self._has_backups_left:
            return False
        return self._attempts.leader.clocks.allowances.period is not Period.FINISHED

    def _is_raced(self, leader: Attempt) -> bool:
        """Whether its present silence has had its backup."""
        return self._raced_silence == _silence_of(leader)

    def _suspicious_at(self, leader: Attempt) -> float:
        clocks, thresholds = leader.clocks, self._thresholds(leader)
        if clocks.looping_since is not None:
            return clocks.looping_since + clocks.paused_total + min(thresholds)
        return min(clocks.deadlines(*thresholds))

    def _thresholds(self, leader: Attempt) -> tuple[float, float]:
        """The waits for any byte and for content that are suspicious."""
        silence, progress = OFF, 0.0
        if self._policy.race_is_learned:
            silence, progress = leader.route.suspicious_waits(leader.clocks.allowances)
        floor = self._policy.race_after
        return max(silence, floor) * self._factor, max(progress, floor) * self._factor

    def _hedge(self, now: float) -> None:
        self._hedge_at = OFF
        if plan := self._plan_hedge(now):
            assert self._reply.seam is not None
            joint = Joint(self._reply.seam, plan.continuation)
            self._attempts.announce("hedge", plan, now)
            self._start(self._attempts.begin(Role.HEDGE, plan, now), joint)

    def _plan_hedge(self, now: float) -> Plan | None:
        leader = self._attempts.leader
        if self.backup or leader.has_content:
            return None
        plan = plan_hedge(self._attempts.situation(now, can_join=self._reply.seam is not None))
        return plan and plan._replace(continuation=leader.continuation)

    def _back_up(self, now: float) -> None:
        attempts = self._attempts
        leader = attempts.leader
        joint = self._joint(leader)
        plan = self._plan_backup(leader, joint, now)
        if plan is None:
            # What forbids a backup now may change, so look again later.
            self._not_before = now + min(self._thresholds(leader))
        elif plan.wait:
            self._not_before = now + plan.wait
        else:
            attempts.announce("backup", plan, now)
            leader.route.note_backup()
            self._start(attempts.begin(Role.BACKUP, plan, now), joint)

    def _plan_backup(self, leader: Attempt, joint: Joint | None, now: float) -> Plan | None:
        joins = joint is not None
        if not joins and not self._may_restart_now(leader):
            return None
        if not leader.route.allows_backup(joins=joins):
            return None
        situation = self._attempts.situation(now, can_join=joins)
        plan = plan_backup(leader.route, min(self._thresholds(leader)), situation)
        if plan and joint:
            return plan._replace(continuation=joint.continuation)
        return plan

    def _may_restart_now(self, leader: Attempt) -> bool:
        """Where the client would not go on, a win would only cut the answer short."""
        return self._reply.client_goes_on(STALL) and not _is_looping(leader)

    def _joint(self, leader: Attempt) -> Joint | None:
        # In a patient period the leader may be buffering a tool call, which a prefill would lose.
        is_patient = leader.clocks.allowances.period is Period.PATIENT
        return self._reply.joint(may_resume=not is_patient and not _is_looping(leader))

    def _start(self, attempt: Attempt, joint: Joint | None) -> None:
        leader = self._attempts.leader
        self.backup = Backup(attempt, joint, leader.clocks.steps)
        self._raced_silence = _silence_of(leader)

    # The result

    def _judge(self, backup: Backup) -> Result | None:
        """Apply the rules above. None while the race is open."""
        leader, rival = self._attempts.leader, backup.attempt
        if leader.clocks.steps > backup.leader_steps and not _is_looping(leader):
            self._factor *= 2
            return Result.NEEDLESS
        if leader.succeeded:
            return Result.NEEDLESS
        if rival.verdict and not rival.has_answer:
            return Result.FAILED
        joins = self._joins(backup)
        if leader.verdict:
            return Result.WON if joins else Result.NEEDLESS
        if rival.verdict:
            may_restart = backup.joint is None and self._may_restart_now(leader)
            return Result.WON if joins or may_restart else Result.NEEDLESS
        if joins and rival.has_content and not leader.has_content:
            return Result.WON
        return None if rival.fits_in_memory() else Result.FAILED

    def _joins(self, backup: Backup) -> bool:
        """A hold that overflows can send frames, and so take the seam away, during a race."""
        if backup.joint is None or not self._reply.takes(backup.joint):
            return False
        head = backup.attempt.head
        if head and self._reply.holds_document:
            return self._reply.takes_bytes(head)
        return True

    def _finish(self, backup: Backup, result: Result) -> None:
        self.backup = None
        self.results[backup.attempt] = result
        self._io.log("race", result=str(result))

    def _win(self, backup: Backup, now: float) -> Ending | None:
        attempts = self._attempts
        leader, winner = attempts.leader, backup.attempt
        if winner.role is Role.HEDGE:  # it proves no stall
            attempts.close(leader, now)
            attempts.lead(winner)
            return None
        loss = leader.verdict or _loss_of(leader, now)
        if backup.joint is None:  # only the client can take back what it has shown
            self._keep(winner, leader, now)
            return loss
        leader.route.note_joined()
        attempts.close(leader, now, loss)
        attempts.lead(winner)
        return None

    def _keep(self, winner: Attempt, leader: Attempt, now: float) -> None:
        assert winner.head is not None
        head, body = self._reply.as_new_reply(winner.head, winner.take_frames())
        self._attempts.close(winner, now)
        leader.route.note_restart(now)
        self._io.keep(Answer(head, body, winner, raced=leader.route))


def _is_looping(attempt: Attempt) -> bool:
    return attempt.clocks.looping_since is not None


def _failed_before_content(backup: Attempt) -> bool:
    """A body that is only too large, or no stream, would be the same the next time."""
    is_other_body = backup.watch is None and backup.succeeded
    return not (backup.has_content or is_other_body)


def _silence_of(leader: Attempt) -> object:
    """What tells its present silence, or loop, from every other."""
    clocks = leader.clocks
    return (leader, "loop", clocks.looping_since) if _is_looping(leader) else (leader, clocks.steps)


def _loss_of(leader: Attempt, now: float) -> Ending:
    """The ending of a leader that is outrun before it has any fault."""
    if leader.watch and _is_looping(leader):
        return replace(looping(leader.watch.reader.loop.length), outrun=True)
    return outrun(leader.clocks.since_progress(now))
