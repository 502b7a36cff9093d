"""How an upstream's attempts have gone, across requests.

Failures are counted in the order in which their attempts began. In the order in which they ended,
a burst of requests would look like an outage, since faults are quick and answers take long.
"""

from typing import Final

BARRED_AFTER: Final = 20
LAST_AFTER: Final = 3
LAST_FOR: Final = 30.0


class Health:
    def __init__(self) -> None:
        self._live: list[object] = []
        self._runs = [0]
        """The failures that began before the first live attempt, between each two, and after."""
        self._streak = 0
        self._failed_at = 0.0

    @property
    def barred(self) -> bool:
        """Retries would only multiply an outage."""
        return self._streak >= BARRED_AFTER

    def goes_last(self, now: float) -> bool:
        return self._streak >= LAST_AFTER and now < self._failed_at + LAST_FOR

    def begin(self, attempt: object) -> None:
        self._live.append(attempt)
        self._runs.append(0)

    def end(self, attempt: object, now: float, *, good: bool | None) -> None:
        """`good` is None where the ending says nothing about the upstream."""
        at = self._live.index(attempt)
        del self._live[at]
        self._runs[at] += self._runs.pop(at + 1)
        if good:
            self._runs, self._streak = [0] * len(self._runs), 0
        elif good is not None:
            self._runs[at] += 1
            self._streak = max(self._streak, self._runs[at])
            self._failed_at = now
