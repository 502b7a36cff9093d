"""The relay for what is not cut into frames: bytes as they come, with flow control."""

from stallproxy.dialects.shape import Head
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.downstream import Downstream


async def relay_raw(attempt: Attempt, head: Head, downstream: Downstream) -> None:
    downstream.start_other(head)
    while data := await attempt.body():
        downstream.write(data)
        await downstream.flushed()
    _end_alike(attempt, downstream)


async def observe(attempt: Attempt, head: Head, downstream: Downstream) -> None:
    """Each read goes out as it is taken. The watch sees it afterwards, and changes nothing."""
    downstream.start_other(head)
    attempt.line.tap = downstream.write
    await attempt.recognise(head)
    while attempt.watch and (frames := await attempt.frames()):
        for frame in frames:
            downstream.seen.note(frame)
        await downstream.flushed()
    while await attempt.body():
        await downstream.flushed()
    _end_alike(attempt, downstream)


def _end_alike(attempt: Attempt, downstream: Downstream) -> None:
    if attempt.line.whole:
        downstream.end()
    else:
        downstream.abort()  # so that half a body never looks whole
