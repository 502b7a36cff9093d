"""Who wins when a backup runs beside a leader that has had no content.

1. Whichever has content first wins.
2. If the leader fails, the backup takes over. If the backup fails, it is dropped.
3. A leader that ends well wins even with nothing in its answer. A backup does not.
"""

from enum import StrEnum, auto

from stallproxy.relay.attempt import Attempt


class Result(StrEnum):
    """How a race ended for the backup."""

    WON = auto()
    NEEDLESS = auto()
    FAILED = auto()


def judge(leader: Attempt, backup: Attempt) -> Result | None:
    """None while the race is open."""
    verdict = leader.verdict
    if leader.has_content or (verdict and not verdict.fault):
        return Result.NEEDLESS
    if backup.has_content or verdict:
        return Result.WON
    return Result.FAILED if backup.verdict or backup.overflows else None
