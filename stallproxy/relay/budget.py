"""The memory that all large buffers share: `max_buffered`."""

from collections.abc import Callable
from typing import Final

OPENING: Final = 2**12
"""This much is held however short memory is, so that an empty answer is still caught."""


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class Claim:
    __slots__ = ("_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def resize(self, size: int, *, granted: int = 0) -> bool:
        """False, with nothing changed, if there is no room. Up to `granted` there always is."""
        budget = self._budget
        if size > max(self.size, granted) and budget.used + size - self.size > budget.limit:
            return False
        budget.used += size - self.size
        self.size = size
        return True

    def force(self, size: int) -> None:
        """Count a buffer that cannot be refused, which leaves less room for those that can."""
        self.resize(size, granted=size)


class Claims:
    """One request's claims, so that they all end with it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._claims: list[Claim] = []

    def new(self) -> Claim:
        self._claims.append(Claim(self._budget))
        return self._claims[-1]

    def room(self, limit: int) -> Callable[[int], bool]:
        """A new claim, as a function that is told a buffer's size and says whether it fits."""
        claim = self.new()
        return lambda size: size <= limit and claim.resize(size, granted=OPENING)

    def end(self) -> None:
        for claim in self._claims:
            if claim.size:
                claim.resize(0)
