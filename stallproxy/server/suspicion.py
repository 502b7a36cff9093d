"""Which of an attempt's two clocks a person should watch, and how bad its reading is. No I/O.

This only informs the status page and the record. It never ends or races an attempt.
"""

from enum import IntEnum
from typing import Final, NamedTuple

from stallproxy.relay.clocks import UNLIMITED, Allowance, Clocks, Period

NOTICEABLE: Final = 10.0
"""Seconds without content after which a person starts to wonder, however long the limit is."""


class Suspicion(IntEnum):
    NONE = 0
    QUIET = 1
    """Content has been missing for noticeably long, or for a third of the limit."""
    NEAR_LIMIT = 2
    """Two thirds of the limit have passed."""


class Reading(NamedTuple):
    clock: str
    """`silence` or `progress`."""
    seconds: float
    limit: Allowance
    suspicion: Suspicion


def quiet_time(clocks: Clocks, now: float) -> float:
    """Seconds without content. In a body that is no stream, every byte counts as content."""
    is_plain_body = clocks.allowances.progress is UNLIMITED
    return clocks.silence(now) if is_plain_body else clocks.since_progress(now)


def read_clock(clocks: Clocks, now: float) -> Reading:
    """The clock that will run out first, if the upstream goes on as it does now."""
    for_silence, for_progress, period = clocks.allowances
    silence, quiet = clocks.silence(now), quiet_time(clocks, now)
    # While keep-alives come, the silence clock has the nearer deadline and yet never gets there.
    is_kept_alive = silence < min(quiet / 2, for_silence.seconds / 3)
    if is_kept_alive or for_progress.seconds - quiet < for_silence.seconds - silence:
        clock, seconds, limit = "progress", quiet, for_progress
    else:
        clock, seconds, limit = "silence", silence, for_silence
    suspicion = Suspicion.NONE
    if period is not Period.FINISHED and (quiet >= NOTICEABLE or seconds >= limit.seconds / 3):
        suspicion = Suspicion.NEAR_LIMIT if seconds >= limit.seconds * 2 / 3 else Suspicion.QUIET
    return Reading(clock, seconds, limit, suspicion)
