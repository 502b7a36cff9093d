"""A terminal for an agent to draw on."""

import asyncio
import os
import re
import termios

import pyte

COLUMNS, LINES = 200, 100
UNFINISHED = re.compile(rb"(\x1b(\[[0-?]*)?)?\Z")
# Colours, and the extensions that pyte would misread or print.
IGNORED = re.compile(rb"\x1b\[([0-?]*m|[<=>][\d;]*[a-zA-Z]|\?[\d;]*[nu])|\x1b[P_].*?\x1b\\")


# pyte drops the rest of a line after one of these.
VARIATION_SELECTORS = re.compile("\ufe0e|\ufe0f".encode())


class Terminal:
    """It answers an agent's questions about the cursor, without which some never start."""

    def __init__(self):
        self._master, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (LINES, COLUMNS))
        self._screen = pyte.Screen(COLUMNS, LINES)
        self._screen.write_process_input = self.type
        self._stream = pyte.ByteStream(self._screen)
        self._unfinished = b""
        asyncio.get_running_loop().add_reader(self._master, self._draw)

    @property
    def text(self):
        rows = (self._screen.buffer[number] for number in range(LINES))
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)
        return "\n".join(line.rstrip() for line in lines if line.strip())

    def type(self, keys):
        os.write(self._master, keys.encode())

    def close(self):
        asyncio.get_running_loop().remove_reader(self._master)
        os.close(self._master)
        os.close(self.device)

    def _draw(self):
        data = self._unfinished + os.read(self._master, 65536)
        end = UNFINISHED.search(data).start()
        self._unfinished = data[end:]
        data = IGNORED.sub(b"", data[:end])
        self._stream.feed(VARIATION_SELECTORS.sub(b"", data))
