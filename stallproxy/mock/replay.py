"""A capture as a script."""

from collections.abc import Iterator
from time import monotonic
from typing import Final

from stallproxy.mock.server import Step, Then, Visit, head
from stallproxy.trail.capture import Answered, Capture, Ended, Read

_ENDS: Final = {"closed": Then.HANG_UP, "reset": Then.RESET, "open": Then.FREEZE}


def replay(capture: Capture, _visit: Visit) -> Iterator[Step]:
    began = monotonic()
    for event in capture.events:
        yield max(began + event.at_ms / 1000 - monotonic(), 0.0)  # from the start, so no drift
        match event:
            case Answered():
                yield head(event.status, None, **event.headers)
            case Read():
                yield event.data
            case Ended() if event.how != "clean":
                yield _ENDS[event.how]
