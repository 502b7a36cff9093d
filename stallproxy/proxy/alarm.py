import asyncio
import math
from collections.abc import Callable
from functools import partial
from time import monotonic

from stallproxy.proxy.chores import in_turn


class Alarm:
    """A timer for a deadline that keeps moving away.

    It is re-armed only to ring sooner, so a busy stream costs no timer for each read. It may
    therefore ring early (uvloop's timers do anyway), and its owner must look at the time.
    """

    __slots__ = ("_ring", "_timer", "_when")

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring: Callable[[], None] | None = ring
        self._timer: asyncio.TimerHandle | None = None
        self._when = math.inf

    def ring_by(self, when: float) -> None:
        if when < self._when and self._ring:
            self.cancel()
            self._when = when
            delay = max(when - monotonic(), 0.001)
            # Linux lets a poll oversleep by a thousandth of its timeout: 180 ms in 3 minutes.
            delay = delay * 0.99 if delay > 1 else delay
            self._timer = asyncio.get_running_loop().call_later(delay, self._due)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._when = None, math.inf

    def close(self) -> None:
        """For good. Letting go of the owner frees its buffers now, not at some collection."""
        self.cancel()
        self._ring = None

    def _due(self) -> None:
        in_turn(partial(self._fire, self._timer))

    def _fire(self, timer: asyncio.TimerHandle | None) -> None:
        if timer is self._timer and self._ring:  # not cancelled while it waited its turn
            self._timer, self._when = None, math.inf
            self._ring()
