"""The relay for what is not cut into frames: bytes as they come, with flow control."""

from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.downstream import Downstream


async def relay_raw(attempt: Attempt, downstream: Downstream) -> None:
    assert attempt.head is not None
    downstream.start_other(attempt.head)
    while data := await attempt.body():
        downstream.write(data)
        await downstream.flushed()
    if attempt.ending and attempt.ending.fault:
        downstream.abort()  # so that half a body never looks whole
    else:
        downstream.end()
