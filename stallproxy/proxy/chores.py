"""Work that can come in bursts, done a little in each turn of the loop.

When a thousand streams stall at once, the loop would otherwise see to them all before it read
another socket, and every healthy stream would wait.
"""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from typing import Final
from weakref import WeakKeyDictionary

_Queue = list[tuple[float, int, Callable[[], None]]]
_A_TURN: Final = 8
_queues: Final = WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue]()
_numbers: Final = itertools.count()


def in_turn(chore: Callable[[], None], *, slack: float = 0.0) -> None:
    """First come, first served, but others may get ahead for `slack` seconds."""
    loop = asyncio.get_running_loop()
    if (queue := _queues.get(loop)) is None:
        queue = _queues[loop] = []
        loop.call_soon(_work, loop, queue)
    heapq.heappush(queue, (loop.time() + slack, next(_numbers), chore))


def _work(loop: asyncio.AbstractEventLoop, queue: _Queue) -> None:
    # More of a longer queue, so that it cannot outgrow the turns.
    for _ in range(min(len(queue), _A_TURN + len(queue) // 128)):
        loop.call_soon(heapq.heappop(queue)[2])
    if queue:
        loop.call_soon(_work, loop, queue)
    else:
        del _queues[loop]
