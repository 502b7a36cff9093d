"""The time for which the process has run, which is all that a stream's clocks may count.

When a laptop sleeps or a container is frozen, the upstream may be stopped too, and then no byte is
waiting to prove it healthy. So the time is read at least every `TICK`, and a much longer step
between two readings is taken out. This happens in the reading itself, because after a suspension a
socket's event may come before any timer.
"""

from collections.abc import Callable
from typing import Final

TICK: Final = 0.25
LONGEST_STEP: Final = 2 * TICK


class Uptime:
    """Turns readings of a monotonic clock into a time that leaves out suspensions."""

    __slots__ = ("_last_reading", "_read", "_suspended")

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read
        self._last_reading = read()
        self._suspended = 0.0

    def now(self) -> float:
        reading = self._read()
        step = reading - self._last_reading
        self._last_reading = reading
        if step > LONGEST_STEP:
            # One tick still counts, so that even a loop with very long turns times a stall out.
            self._suspended += step - TICK
        return reading - self._suspended
