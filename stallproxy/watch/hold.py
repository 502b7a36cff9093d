"""What is kept back from the client, and until when. Frames never change their order."""

from stallproxy.dialects.base import Frame, Kind, Stage


class Hold:
    """Until there is content, the frames that close an answer wait for the verdict on it.

    Clients ignore an error that comes after them.
    """

    def __init__(self, *, max_size: int) -> None:
        self._frames: list[Frame] = []
        self._size = 0
        self._max_size = max_size
        self._live = False

    def admit(self, frames: list[Frame]) -> list[Frame]:
        """Take frames in, and give those that may go out now."""
        if self._live:
            return frames
        ready: list[Frame] = []
        for frame in frames:
            self._frames.append(frame)
            self._size += len(frame.raw)
            self._live |= frame.kind >= Kind.REASONING or self._size > self._max_size
            self._live |= frame.stage is Stage.FAILED
            if self._live or frame.stage is Stage.OPEN:
                ready += self._take()
        return ready

    def release(self) -> list[Frame]:
        """Give up holding."""
        self._live = True
        return self._take()

    def _take(self) -> list[Frame]:
        frames, self._frames, self._size = self._frames, [], 0
        return frames
