"""The fast path: a read is watched and relayed inside the transport's callback.

It saves aiohttp's body parser, its buffer, and waking the pump. The frames go through the same
watch and the same delivery. Whatever is out of the ordinary is left to the pump:

1. The path is open only while the pump waits with nothing left to read, so no read overtakes.
2. A read must be whole HTTP chunks, and the parser must stand between two, so it misses nothing.
3. A change of phase, an ending or a slow client wakes the pump, which gets the frames.
"""

from collections.abc import Callable

from stallproxy.dialects.base import Frame
from stallproxy.relay.clocks import Clocks
from stallproxy.relay.watch import Watch


def unchunk(raw: bytes) -> bytes:
    """The body in this read. Empty unless it is only whole, plain chunks, and not the last one."""
    size, _, rest = raw.partition(b"\r\n")
    if size.lower() == b"%x" % (len(rest) - 2) and rest[-2:] == b"\r\n":
        return rest[:-2]
    pieces, at = [], 0
    while at < len(raw):
        start = raw.find(b"\r\n", at, at + 10) + 2
        digits = raw[at : start - 2]
        if start < 2 or not digits or digits.strip(b"0123456789abcdefABCDEF"):
            return b""
        at = start + int(digits, 16) + 2
        if at == start + 2 or raw[at - 2 : at] != b"\r\n":
            return b""
        pieces.append(raw[start : at - 2])
    return b"".join(pieces)


class Express:
    __slots__ = ("_clocks", "_offer", "_watch", "left_over")

    def __init__(self, watch: Watch, clocks: Clocks, offer: Callable[[list[Frame]], bool]) -> None:
        """`offer` delivers frames, unless the client is behind."""
        self._watch, self._clocks, self._offer = watch, clocks, offer
        self.left_over: list[Frame] = []

    def take(self, data: bytes, now: float) -> bool:
        """False if the pump has to take over."""
        allowances = self._clocks.allowances
        frames = self._watch.feed(data, now)
        steady = self._clocks.allowances is allowances and self._watch.ending is None
        if steady and (not frames or self._offer(frames)):
            return True
        self.left_over = frames
        return False
