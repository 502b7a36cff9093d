"""The state machine of one client request.

Each `on_` method takes one event to the attempt that it concerns, and then calls `_advance`, which
does whatever has become possible: settle a race, send frames, retry, or end the reply.
"""

from random import Random

from msgspec.structs import replace

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF, millis
from stallproxy.dialects import Continuation, Seam, Splicer
from stallproxy.dialects.base import TEXT, Dialect, Failure, Frame, Seen
from stallproxy.dialects.request import Request
from stallproxy.dialects.shape import Head
from stallproxy.relay.attempt import Attempt, Phase, Role
from stallproxy.relay.budget import Claims
from stallproxy.relay.clocks import Period
from stallproxy.relay.decide import Past, Plan, Situation, plan_backup, plan_hedge, plan_retry
from stallproxy.relay.endings import ABANDONED, SHUTDOWN, Ending, explain, not_a_stream, outrun
from stallproxy.relay.hold import Hold
from stallproxy.relay.io import IO, Route
from stallproxy.relay.race import Race, Result
from stallproxy.relay.refusals import PREFILL_REFUSED, retry_advice
from stallproxy.relay.reply import Reply


class Relay:
    """Owns one request: its attempts, its reply, and every decision between them."""

    __slots__ = (
        "_began", "_claims", "_dialect", "_io", "_is_committed", "_may_retry", "_open", "_plan",
        "_policy", "_random", "_request", "_request_id", "_routes", "_seam", "_splicer", "attempts",
        "failure", "leader", "race", "reply", "retry_at",
    )  # fmt: skip

    def __init__(
        self,
        io: IO,
        *,
        request_id: str,
        dialect: type[Dialect],
        request: Request,
        policy: Policy,
        routes: list[Route],
        claims: Claims,
        random: Random,
        now: float,
    ) -> None:
        self.reply = Reply(io, policy, Seen(dialect, request.client), claims.new(), now)
        self.attempts: list[Attempt] = []
        self.retry_at = OFF
        self.failure: Ending | None = None
        """The fault that the client was told of."""
        self._io, self._request_id, self._began = io, request_id, now
        self._dialect, self._request, self._policy = dialect, request, policy
        self._routes, self._claims, self._random = routes, claims, random
        self._may_retry = policy.attempts > 1 and request.repeatable and request.wants_stream
        self._seam = Seam.UNSEEN if self._may_retry else None
        self._splicer = Splicer(request, policy.resume, claims.room(policy.max_hold_size))
        self._open: list[Attempt] = []
        """The attempts that have a connection: the leader, and perhaps a backup."""
        self._plan = Plan(routes[0])
        self.race = Race(policy, allowed=self._may_retry)
        self._is_committed = False
        """The leader's reply goes to the client, whatever it turns out to be."""
        self.leader: Attempt

    # Events

    def on_start(self, now: float) -> None:
        if self._request.wants_stream and self._dialect.is_known:
            self.reply.await_stream()
        self._begin_planned(now)
        self._advance(now)

    def on_connected(self, attempt: Attempt, connected: bool, now: float) -> None:
        """`connected` is false if a pooled connection was stale, and a new one is being made."""
        attempt.phase = Phase.WAITING if connected else Phase.CONNECTING

    def on_upload(self, attempt: Attempt, now: float) -> None:
        """The upstream has taken more of the request."""
        attempt.on_upload(now)

    def on_unreachable(self, attempt: Attempt, ending: Ending, now: float) -> None:
        attempt.end(ending, now)
        self._advance(now)

    def on_head(self, attempt: Attempt, head: Head, now: float) -> None:
        attempt.on_head(head, now)
        self._advance(now)

    def on_bytes(self, attempt: Attempt, data: bytes, now: float) -> None:
        allowances = attempt.clocks.allowances
        attempt.on_bytes(data, now)
        # Most reads only add frames to a stream. Any other change brings new allowances.
        is_routine = attempt.clocks.allowances is allowances and not attempt.ending
        if not is_routine or self.race.backup or attempt.raw or attempt.has_backlog:
            self._advance(now)
        elif frames := attempt.releasable():
            self._send(frames, now)

    def on_eof(self, attempt: Attempt, broken: str | None, now: float) -> None:
        attempt.on_eof(broken, now)
        self._advance(now)

    def on_timer(self, now: float) -> None:
        for attempt in () if self.reply.paused else self._open:
            if attempt.clocks.remark(now):
                silence, limit = attempt.clocks.silence(now), attempt.clocks.allowances.silence
                self._io.log("silence", silence_ms=millis(silence), limit_ms=millis(limit.seconds))
            attempt.on_timer(now)
        self._advance(now)
        if self.reply.ended:
            return
        if now >= self.retry_at:
            self._begin_planned(now)
        elif now >= self.race.hedge_at:
            self._hedge(now)
        elif now >= self._next_backup(now):
            self._back_up(now)
        if now >= self.reply.next_heartbeat:
            self.reply.beat(self.leader.hold.identity if self.leader.hold else None, now)
        self._schedule(now)

    def on_client_paused(self, paused: bool, now: float) -> None:
        """The sockets and the clocks stop together, so a slow client is never taken for a stall."""
        self.reply.pause(paused, now)
        self._schedule(now)

    def on_shutdown(self, now: float) -> None:
        self._end_race(Result.NEEDLESS, now)
        if self._open:
            self.leader.end(SHUTDOWN, now)
            self._advance(now)
        if not self.reply.ended:
            self._fail(SHUTDOWN, now)

    def close(self, now: float) -> None:
        """Let go of everything. The reply is over, or the client has left."""
        self._end_race(Result.NEEDLESS, now)
        self._splicer.close()
        if self._open:
            self.leader.end(ABANDONED, now)
            self._close(self.leader, now)

    # What follows from an event

    def _advance(self, now: float) -> None:
        if backup := self.race.backup:
            self._end_race(self.race.judge(self.leader, backup, joins=self._joins(backup)), now)
        if self._open:
            self._deliver(now)
            if not self._is_committed and (verdict := self.leader.verdict):
                self._decide(verdict, now)
        if self._is_committed and not self.reply.ended:
            self._deliver(now)
            if self.leader.ending:
                self._end_reply(now)
        self._schedule(now)

    def _deliver(self, now: float) -> None:
        """Send whatever the leader has that may go out."""
        leader, reply, head = self.leader, self.reply, self.leader.head
        if head is None:
            return
        if self._policy.observe or (self._is_committed and not leader.watch):
            if not reply.head:
                reply.start(head, now)
                self._io.release_body()
            data, leader.raw = leader.raw, b""
            reply.write(data, now)
            for frame in leader.releasable():  # these were only observed
                reply.seen.note(frame)
        elif leader.watch:
            reply.expect_stream(head, type(leader.watch.reader))
            if self._is_committed or not self._may_retry:
                reply.start_stream(now)
                self._io.release_body()
            if frames := leader.releasable():
                self._send(frames, now)
        elif head.watchable and not head.media_type and self._request.wants_stream:
            reply.expect_stream(head, self._dialect)  # heartbeats begin while it is sniffed

    def _send(self, frames: list[Frame], now: float) -> None:
        self.reply.send(frames, now)
        if self._seam:
            self._seam = self._splicer.seam_after(frames, self.reply.seen)
            if not self._seam and not (self.race.is_on and self._request.client.retries):
                self._io.release_body()

    def _decide(self, verdict: Ending, now: float) -> None:
        """Retry, send an error of our own, or relay the leader's reply as it is."""
        leader = self.leader
        if verdict.is_lasting and leader.continuation and not leader.has_content:
            leader.overrule(verdict := PREFILL_REFUSED, now)
        seam, continuation = self._usable_seam() if verdict.fault else (None, None)
        if plan := plan_retry(verdict, self._situation(seam, now)):
            self._discard(leader, now)
            self._prepare_retry(plan._replace(continuation=continuation), verdict, now)
        elif self._policy.observe and leader.head:
            self._is_committed = True
        elif not verdict.relayable:
            self._fail(verdict, now)
        elif leader.head and self.reply.head and not leader.watch:
            # The client has had a 200 for a stream, and this reply is none.
            other = not_a_stream(leader.head.media_type or "something else")
            self._fail(verdict if verdict.http_error else other, now)
        else:
            self._is_committed = True
            if leader.hold and (frames := leader.hold.release()):
                self._send(frames, now)

    def _end_reply(self, now: float) -> None:
        leader = self.leader
        self._close(leader, now)
        if leader.watch and not self._policy.observe:
            self.reply.end(leader.watch.sentinel, now)
        elif leader.body_is_whole:
            self.reply.end(b"", now)
        else:
            self.reply.abort(reset=False)  # so that half a body never looks whole

    def _fail(self, ending: Ending, now: float) -> None:
        self._discard(self.leader, now, ending)
        for earlier in reversed(self.attempts) if ending.declined else ():
            # A stale key or a refused prefill was our choice: tell the client the fault before it.
            if earlier.ending and earlier.ending.fault and not earlier.ending.declined:
                self.leader, ending = earlier, earlier.ending
                break
        self.failure, attempt = ending, self.leader
        message = explain(
            ending,
            silence=attempt.silence,
            elapsed=now - self._began,
            chunks=attempt.watch.chunks if attempt.watch else 0,
            attempts=len(self.attempts),
            upstream_request_id=attempt.head.request_id if attempt.head else None,
        )
        failure = Failure(
            str(ending.fault),
            ending.status,
            message,
            self._request_id,
            ending.is_lasting,
            ending.original,
        )
        self.reply.fail(failure, now, retry_advice(ending, self._request, len(self.attempts)))

    def _schedule(self, now: float) -> None:
        """Pause or resume each socket with its clocks, and set the timer for what is due next."""
        if self.reply.ended:
            return
        due = min(self.retry_at, self.race.hedge_at, self.reply.next_heartbeat)
        for attempt in self._open:
            self._io.pause(attempt, self.reply.paused or attempt.has_backlog)
            if self.reply.paused:
                attempt.clocks.pause(now)
            else:
                attempt.clocks.resume(now)
                due = min(due, attempt.next_timer(now))
        self._io.wake_by(min(due, self._next_backup(now)))

    # Beginning and ending attempts

    def _situation(self, seam: Seam | None, now: float) -> Situation:
        history = [
            Past(each.route, each.verdict, each.has_content, each.ended if each.ending else now)
            for each in self.attempts
            if not each.is_spare
        ]
        return Situation(
            history=history,
            seam=seam,
            started=self.reply.head is not None,
            routes=self._routes,
            policy=self._policy,
            now=now,
            chance=self._random.random(),
        )

    def _usable_seam(self) -> tuple[Seam | None, Continuation | None]:
        """Whether a request can be resumed shows only when its body is read in full."""
        if self._seam is not Seam.RESUME:
            return self._seam, None
        continuation = self._splicer.continuation(self._io.request_body())
        return self._seam if continuation else None, continuation

    def _prepare_retry(self, plan: Plan, verdict: Ending, now: float) -> None:
        self._plan, self.retry_at, self.race.hedge_at = plan, now + plan.wait, OFF
        if self._policy.notices and self._seam:
            number = sum(not each.is_spare for each in self.attempts) + 1
            words = f"{verdict.fault}, attempt {number} of {self._policy.attempts}"
            if notice := self._splicer.notice(words, self.reply.seen, self._request_id):
                self._send([notice], now)
        self._announce("retry", plan, now)

    def _begin_planned(self, now: float) -> None:
        """Begin the first attempt, or a retry that is due."""
        self.retry_at = OFF
        self.race.hedge_at = now + self._policy.hedge_after if self._seam else OFF
        self._lead(self._begin(Role.IN_TURN, self._plan, now))

    def _announce(self, event: str, plan: Plan, now: float) -> None:
        plan.route.note_retry(now)
        number, wait_ms = len(self.attempts) + 1, millis(plan.wait)
        self._io.log(event, attempt=number, upstream=plan.route.name, wait_ms=wait_ms)

    def _begin(self, role: Role, plan: Plan, now: float) -> Attempt:
        policy = self._policy
        if plan.stretch > 1:
            policy = replace(policy, first_timeout=policy.first_timeout * plan.stretch)
        attempt = Attempt(role, plan.route, policy, self._dialect, self._request, self._claims, now)
        attempt.continuation = plan.continuation
        attempt.continues = self.reply.seen.most >= TEXT
        self.attempts.append(attempt)
        self._open.append(attempt)
        plan.route.begin(attempt)
        self._io.open(attempt)
        return attempt

    def _lead(self, attempt: Attempt) -> None:
        """From now on this attempt's frames go to the client, joined on to what it has seen."""
        self.leader, policy = attempt, self._policy
        room = self._claims.room(policy.max_hold_size)
        hold = Hold(policy.hold, may_retry=self._may_retry, fits=room)
        splice = self._splicer.splice(self.reply.seen, attempt.continuation)
        attempt.lead(None if policy.observe else hold, splice)

    def _discard(self, attempt: Attempt, now: float, ending: Ending | None = None) -> None:
        """End an attempt whose reply is not wanted, with whatever stands against it."""
        if attempt in self._open:
            attempt.overrule(ending or attempt.verdict or ABANDONED, now)
            self._close(attempt, now)

    def _close(self, attempt: Attempt, now: float) -> None:
        self._open.remove(attempt)
        self._io.close(attempt)
        attempt.route.end(attempt, now)
        attempt.release_buffers()

    # Backups

    def _hedge(self, now: float) -> None:
        self.race.hedge_at, leader = OFF, self.leader
        if self.race.backup or leader.has_content or self._is_committed:
            return
        if plan := plan_hedge(self._situation(self._seam, now)):
            self._announce("hedge", plan, now)
            plan = plan._replace(continuation=leader.continuation)
            self.race.start(leader, self._begin(Role.HEDGE, plan, now))

    def _next_backup(self, now: float) -> float:
        waits_for_leader = self._open and not self._is_committed and not self.reply.paused
        return self.race.next_timer(self.leader, now) if waits_for_leader else OFF

    def _back_up(self, now: float) -> None:
        leader = self.leader
        # In a patient period the leader may be buffering a tool call, which a prefill would lose.
        may_buffer = self._seam is Seam.RESUME and leader.clocks.allowances.period is Period.PATIENT
        seam, continuation = (None, None) if may_buffer else self._usable_seam()
        can_restart = self._request.client.retries and self.reply.seen.dialect.recoverable
        allowed = (seam or can_restart) and leader.route.allows_backup(joins=bool(seam))
        if not allowed or not (plan := plan_backup(leader.route, self._situation(seam, now))):
            return self.race.postpone(leader, now)
        self._announce("backup", plan, now)
        leader.route.note_backup()
        role = Role.BACKUP if seam else Role.WITNESS
        return self.race.start(
            leader, self._begin(role, plan._replace(continuation=continuation), now)
        )

    def _joins(self, backup: Attempt) -> bool:
        """A hold that overflows can send frames, and so take the seam away, during a race."""
        as_planned = (self._seam is Seam.RESUME) == (backup.continuation is not None)
        return backup.role is not Role.WITNESS and self._seam is not None and as_planned

    def _end_race(self, result: Result | None, now: float) -> None:
        leader, backup = self.leader, self.race.backup
        if not (backup and result):
            return None
        joins = self._joins(backup)
        if result is Result.WON and not joins and backup.role is not Role.WITNESS:
            result = Result.NEEDLESS
        self.race.backup = None
        self._io.count_race(result)
        if result is not Result.WON:
            return self._discard(backup, now)
        lost = None
        if backup.role is not Role.HEDGE:
            leader.route.note_win(joins=joins)
            lost = leader.verdict or outrun(leader.clocks.since_progress(now))
        if lost and not joins:  # only the client can take back what it has shown
            self._discard(backup, now)
            return self._fail(lost, now)
        self._discard(leader, now, lost)
        return self._lead(backup)
