"""A second attempt beside a slow one. The only place that spawns tasks for attempts."""

import asyncio

from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.delivery import Delivery
from stallproxy.proxy.series import Series


async def race(first: Attempt, series: Series, delivery: Delivery, after: float) -> Attempt:
    """The first attempt to have content. A faulty one waits for its sibling, and wins if last."""

    async def run(attempt: Attempt) -> bool:
        await delivery.open(attempt)
        await attempt.read_ahead()
        ending = attempt.standing()
        # An answer with nothing in it is no reason to give up the first attempt.
        return attempt.has_content or ending is None or (attempt is first and not ending.fault)

    running = {asyncio.create_task(run(first)): first}
    try:
        done, _ = await asyncio.wait(running, timeout=after)
        if not done and (second := series.hedge()):
            running[asyncio.create_task(run(second))] = second
        while True:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            task = max(done, key=lambda task: task.result())
            attempt = running.pop(task)
            if task.result() or not running:
                delivery.expect(attempt)  # its head, not whichever came last
                return attempt
            series.discard(attempt)
    finally:
        for task, loser in running.items():
            task.cancel()
            series.discard(loser)
