import asyncio
import math
from collections.abc import Callable
from time import monotonic


class Alarm:
    """A timer for a deadline that keeps moving away.

    It is re-armed only to ring sooner, so a busy stream costs no timer for each read. It may
    therefore ring early (uvloop's timers do anyway), and its owner must look at the time.
    """

    __slots__ = ("_ring", "_timer", "_when")

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None
        self._when = math.inf

    def ring_by(self, when: float) -> None:
        if when < self._when:
            self.cancel()
            self._when = when
            delay = max(when - monotonic(), 0.001)
            # Linux lets a poll oversleep by a thousandth of its timeout: 180 ms in 3 minutes.
            delay = delay * 0.99 if delay > 1 else delay
            self._timer = asyncio.get_running_loop().call_later(delay, self._fire)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._when = None, math.inf

    def _fire(self) -> None:
        self._timer, self._when = None, math.inf
        self._ring()
