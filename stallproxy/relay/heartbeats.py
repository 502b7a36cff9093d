"""When the client must hear something, so that its own idle timer does not fire.

1. Before the upstream has answered, the client hears nothing for at most `header_wait`.
2. After that, it hears nothing for at most `heartbeat`.
3. While something of the leader's is kept back, a *stand-in* is due after `STAND_IN_AFTER`. So the
   client never waits longer than that, or than the upstream itself made it wait.
4. An HTTP error, a discarded attempt and a back-off owe no stand-in. So quick faults still end in
   a status, which SDKs retry.
"""

from typing import Final

from stallproxy.config.policy import Policy
from stallproxy.config.units import OFF
from stallproxy.relay.attempt import Attempt

STAND_IN_AFTER: Final = 3.0
"""It is well under httpx's read timeout of 5 s."""
STATUS_GRACE: Final = 0.05
"""The first bytes of a body come this soon after its head, and may show that it is no answer."""


class Heartbeats:
    """Times the client's silence."""

    __slots__ = ("_began", "_heartbeat", "limit", "written_at")

    def __init__(self, policy: Policy, now: float) -> None:
        self.written_at = -OFF
        self.limit = OFF
        """The longest silence, by rule 1 or 2."""
        self._began = now
        self._heartbeat = policy.heartbeat

    def next_heartbeat(self) -> float:
        return max(self._began, self.written_at) + self.limit

    def next_stand_in(self, leader: Attempt, *, has_status: bool) -> float:
        if leader.heard_at <= self.written_at or leader.ending or self._heartbeat == OFF:
            return OFF
        assert leader.head is not None
        if leader.head.status >= 300:
            return OFF
        due = max(self.written_at, leader.began) + min(STAND_IN_AFTER, self._heartbeat)
        return due if has_status else max(due, leader.answered_at + STATUS_GRACE)
