"""A bounded queue to a thread, so that a blocked pipe or disk never holds up a stream."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Generic, TypeVar

T = TypeVar("T")
CAPACITY: Final = 10_000
_BATCH: Final = 500


class Outbox(Generic[T]):
    def __init__(
        self,
        deliver: Callable[[list[T]], None],
        *,
        on_first_drop: Callable[[str], None],
        capacity: int = CAPACITY,
    ) -> None:
        self.dropped = 0
        self._deliver = deliver
        self._on_first_drop = on_first_drop
        self._capacity = capacity
        self._lock = threading.Lock()
        self._queue: queue.SimpleQueue[T | threading.Event] = queue.SimpleQueue()
        # A daemon, since it may be blocked for good when the process wants to exit.
        threading.Thread(target=self._run, daemon=True).start()

    def put(self, item: T) -> None:
        if self._queue.qsize() < self._capacity:
            self._queue.put(item)
        else:
            self._drop(1, "its queue is full")

    def close(self, timeout: float = 2.0) -> None:
        """Deliver what is queued, unless that takes too long."""
        done = threading.Event()
        self._queue.put(done)
        done.wait(timeout)

    def _run(self) -> None:
        while True:
            batch, item = list[T](), self._queue.get()
            with suppress(queue.Empty):
                while not isinstance(item, threading.Event):
                    batch.append(item)
                    if len(batch) == _BATCH:
                        break
                    item = self._queue.get_nowait()
            try:
                if batch:
                    self._deliver(batch)
            except Exception as error:
                self._drop(len(batch), str(error))
            if isinstance(item, threading.Event):
                return item.set()

    def _drop(self, count: int, why: str) -> None:
        with self._lock:
            first, self.dropped = self.dropped == 0, self.dropped + count
        if first:
            self._on_first_drop(why)
