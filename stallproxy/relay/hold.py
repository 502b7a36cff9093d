"""What is kept back of one attempt, and until when. Frames never change their order.

1. The frames that close an empty or a suspect answer always wait for the verdict on it: clients
   ignore an error that comes after them.
2. Where a retry is possible, so does everything else before the first content, except a report of
   progress on the prompt. An upstream's error waits for the decision on it.
3. Under `tools`, a call and what follows it wait until the answer is finished, whether or not a
   retry is possible: some agents run a call as soon as they see it, and again after their retry.
4. Once there is no more room, everything is released and the stream goes on live.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from stallproxy.config.settings import HoldMode
from stallproxy.dialects.base import (
    ENDED,
    FAILED,
    FINISHED,
    KEEPALIVE,
    OPEN,
    PROGRESS,
    REASONING,
    SUSPECT,
    Frame,
)


class Hold:
    """The frames of the leader that have not gone out yet."""

    __slots__ = (
        "_bytes", "_chunks", "_content_at", "_error_at", "_fits", "_flowing", "_given_up",
        "_may_retry", "_mode", "_most", "_summary",
    )  # fmt: skip

    def __init__(self, mode: HoldMode, *, may_retry: bool, fits: Callable[[int], bool]) -> None:
        """`fits` is told each new size of what is held, and says whether there is room."""
        self._mode = "start" if mode == "all" and not may_retry else mode
        self._may_retry = may_retry
        self._chunks = 0
        self._fits = fits
        self._most = KEEPALIVE
        self._given_up = False
        self._flowing = False
        """Only an error could still be held."""
        # One buffer and one frame that sums it up: a list of tiny frames would dwarf their bytes.
        self._bytes = bytearray()
        self._summary: Frame | None = None
        self._content_at: int | None = None
        self._error_at: int | None = None

    @property
    def identity(self) -> dict[str, Any] | None:
        """The fields that name a chat stream, once more than its first chunk is held."""
        held = self._summary
        return held.identity if held and held.dialect.splices and self._chunks > 1 else None

    def admit(self, frames: list[Frame]) -> list[Frame]:
        """Take frames in, and give those that may go out now."""
        if self._flowing and frames and frames[-1].stage is OPEN:
            return frames
        ready: list[Frame] = []
        for frame in frames:
            if self._given_up or not self._waits(frame):
                ready += self._take()
                ready.append(frame)
            else:
                self._add(frame)
                if not self._fits(len(self._bytes)):
                    ready += self.release()
        self._flowing = self._most >= REASONING and self._mode == "start" and not self._summary
        return ready

    def release(self) -> list[Frame]:
        """Give up holding. Of an answer that ended in an error, the held content is dropped."""
        self._given_up = True
        if self._error_at is not None and self._content_at is not None:
            del self._bytes[self._content_at : self._error_at]
        return self._take()

    def discard(self) -> None:
        self._bytes.clear()
        self._fits(0)
        self._summary = self._content_at = self._error_at = None

    def _waits(self, frame: Frame) -> bool:
        self._most = max(self._most, frame.kind)
        retrying = self._may_retry and frame.dialect.recoverable
        holds_call = self._mode == "tools" and frame.follows_call
        if frame.stage is FAILED:
            return retrying or holds_call
        if frame.stage is SUSPECT or (holds_call and frame.stage < FINISHED):
            return True
        if self._most < REASONING:
            return (retrying and frame.kind is not PROGRESS) or frame.stage is not OPEN
        return retrying and self._mode == "all" and frame.stage < ENDED

    def _add(self, frame: Frame) -> None:
        if frame.stage is FAILED and self._error_at is None:
            self._error_at = len(self._bytes)
        self._chunks += frame.kind > KEEPALIVE
        if (frame.kind >= REASONING or frame.follows_call) and self._content_at is None:
            self._content_at = len(self._bytes)
        kind = max(frame.kind, self._summary.kind) if self._summary else frame.kind
        self._summary = replace(frame, raw=b"", kind=kind)
        self._bytes += frame.raw

    def _take(self) -> list[Frame]:
        if self._summary is None:
            return []
        held = replace(self._summary, raw=bytes(self._bytes))
        self.discard()
        return [held]
