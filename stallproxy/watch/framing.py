"""Cutting a byte stream into whole frames.

1. The frames and the remainder, joined, are exactly the bytes that were fed.
2. How the bytes were cut into reads changes nothing, but that blank lines between two frames may
   come as one frame or several.
3. A frame is given out with its last byte, and no byte is scanned more than a few times.
"""

import re
from typing import Final

# A line ends in LF, CRLF or CR, and a frame in a blank line. After LF, a CR is almost surely half
# of a CRLF, so the next byte decides; after CR it is a whole line end, and waiting would delay
# every frame of a CR-only stream.
_FRAME_END: Final = re.compile(rb"\n\n|\n\r\n|\r\r|\n\r(?=[^\n])")
_LOOK_BACK: Final = 2
_BLANK_LINES: Final = re.compile(rb"[\r\n]+")
_BOM: Final = b"\xef\xbb\xbf"


class SSEFramer:
    def __init__(self) -> None:
        self.pending = bytearray()
        """The half frame."""

    def feed(self, data: bytes) -> list[bytes]:
        pending = self.pending
        scanned = max(len(pending) - _LOOK_BACK, 0)
        pending += data
        frames, start = [], 0
        while end := _BLANK_LINES.match(pending, start) or _FRAME_END.search(pending, scanned):
            frames.append(bytes(pending[start : end.end()]))
            start = scanned = end.end()
        del pending[:start]
        return frames

    @staticmethod
    def data(frame: bytes) -> bytes:
        """The frame's data lines, joined. Empty for a comment or a blank line."""
        lines = frame.removeprefix(_BOM).splitlines()
        fields = (line.lstrip(b" ") for line in lines)
        return b"\n".join([field[5:] for field in fields if field.startswith(b"data:")]).strip()

    @staticmethod
    def missing_end(remainder: bytes) -> bytes:
        """What would make a whole frame of the remainder."""
        return b"\n" if remainder.endswith((b"\n", b"\n\r")) else b"\n\n"
