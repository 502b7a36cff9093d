"""What the status page knows of the past: totals by outcome, and the latest problems."""

import asyncio
from collections import Counter, deque
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Final

import msgspec

from stallproxy.trail import store
from stallproxy.trail.record import Outcome, Record, stamp

KEPT: Final = 50
# It picks from the trail what `is_problem` picks from live records.
_PROBLEMS_BEFORE: Final = (
    "WHERE time < ? AND status IS NOT 426"
    " AND (fault IS NOT NULL OR outcome IN ('failed', 'refused') OR stall_ms > 0)"
)


def is_problem(record: Record) -> bool:
    return bool(record.fault or record.stall_ms) or record.outcome in (
        Outcome.FAILED,
        Outcome.REFUSED,
    )


class History:
    """Counts each record that ends, and adds the earlier problems from the trail."""

    def __init__(self, trail: Path | None) -> None:
        self.began = stamp(datetime.now(UTC))
        self.outcomes: Counter[str] = Counter()
        self._trail = trail
        self._latest: deque[Record] = deque(maxlen=KEPT)
        self._count = 0
        self._earlier: asyncio.Task[tuple[list[Record], int]] | None = None

    def add(self, record: Record) -> None:
        if record.status == HTTPStatus.UPGRADE_REQUIRED:
            return  # Codex asks for a WebSocket before each real request
        self.outcomes[record.outcome.value] += 1
        if is_problem(record):
            self._latest.appendleft(record)
            self._count += 1

    async def problems(self) -> tuple[list[Record], int]:
        """The latest, newest first, and how many there are in all. The trail is read only once."""
        self._earlier = self._earlier or asyncio.create_task(asyncio.to_thread(self._read_trail))
        earlier, count = await asyncio.shield(self._earlier)
        return [*self._latest, *earlier][:KEPT], self._count + count

    def _read_trail(self) -> tuple[list[Record], int]:
        if self._trail is None:
            return [], 0
        try:
            with store.reading(self._trail) as database:
                newest = f"{_PROBLEMS_BEFORE} ORDER BY time DESC LIMIT {KEPT}"
                records = msgspec.convert(
                    list(store.select(database, newest, self.began)), list[Record]
                )
                counting = f"SELECT count(*) FROM requests {_PROBLEMS_BEFORE}"
                return records, database.execute(counting, [self.began]).fetchone()[0]
        except (store.TrailError, msgspec.ValidationError):
            return [], 0  # the trail is new, or its writer has logged what is wrong with it
