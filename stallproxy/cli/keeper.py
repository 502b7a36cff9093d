"""The process that keeps `run`'s proxy, which may have to outlive `run`.

1. It is forked before any thread or loop exists, and leaves the terminal's session.
2. It tells `run` how to start the command, and `run` tells it when the command has ended. The death
   of `run` says the same.
3. It then stays while any process has inherited the proxy. No one sign shows them all, so it looks
   at environments, at connections to the tunnel, and at a pipe that the command hands down.
4. Where there is no `fork`, it is a thread, and ends with the command.
"""

import asyncio
import json
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NoReturn, TextIO

CAN_STAY: Final = sys.platform != "win32"
_ABOVE_SCRIPTS: Final = 20
Message = dict[str, Any]


class Line:
    """The keeper's end of its line to `run`."""

    def __init__(self, sock: socket.socket, heirloom: int | None = None) -> None:
        """`heirloom` is the reading end of the pipe that the command hands down."""
        self._sock, self._heirloom = sock, heirloom
        sock.setblocking(False)

    @property
    def is_heirloom_held(self) -> bool:
        try:
            return self._heirloom is not None and os.read(self._heirloom, 2**16) != b""
        except BlockingIOError:
            return True

    async def tell(self, **message: object) -> None:
        with suppress(OSError):  # `run` has been killed.
            data = json.dumps(message).encode() + b"\n"
            await asyncio.get_running_loop().sock_sendall(self._sock, data)

    async def command_ended(self) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().sock_recv(self._sock, 1)


class Keeper:
    """`run`'s end of the line."""

    def __init__(self, work: Callable[[Line], None], log_file: TextIO) -> None:
        self._sock, theirs = socket.socketpair()
        self._messages = self._sock.makefile("rb")
        self._join: Callable[[], object]
        self._heirloom: int | None = None
        if sys.platform == "win32":
            thread = threading.Thread(target=_work_in_thread, args=(work, theirs), daemon=True)
            thread.start()
            self.pid = os.getpid()
            self._join = thread.join
        else:
            reading_end, self._heirloom = _heirloom()
            self.pid = os.fork()
            if self.pid == 0:
                _work_alone(work, theirs, reading_end, log_file)
            os.close(reading_end)
            theirs.close()
            self._join = lambda: os.waitpid(self.pid, 0)

    def hear(self) -> Message | None:
        """None if the keeper has ended."""
        with suppress(OSError, ValueError):
            message: Message = json.loads(self._messages.readline())
            return message
        return None

    def finish(self) -> Message | None:
        """Say that the command has ended, and wait for the keeper's end unless it stays."""
        if self._heirloom is not None:
            os.close(self._heirloom)
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)
        last = self.hear()
        self._messages.close()
        self._sock.close()
        if not (last and last.get("stays")):
            with suppress(ChildProcessError):  # It is so where SIGCHLD is ignored.
                self._join()
        return last


def _heirloom() -> tuple[int, int]:
    """A pipe whose writing end the command inherits, above the numbers that scripts choose."""
    import fcntl

    reading_end, low = os.pipe()
    os.set_blocking(reading_end, False)
    writing_end = fcntl.fcntl(low, fcntl.F_DUPFD, _ABOVE_SCRIPTS)
    os.close(low)
    return reading_end, writing_end


def _work_in_thread(work: Callable[[Line], None], sock: socket.socket) -> None:
    with sock:
        work(Line(sock))


def _work_alone(
    work: Callable[[Line], None], sock: socket.socket, heirloom: int, log_file: TextIO
) -> NoReturn:
    try:
        os.setsid()
        _let_descriptors_go(kept={sock.fileno(), heirloom, log_file.fileno()})
        work(Line(sock, heirloom))
    except BaseException:
        traceback.print_exc(file=log_file)
        log_file.flush()
    finally:
        os._exit(0)


def _let_descriptors_go(kept: set[int]) -> None:
    """Whoever reads `run`'s output waits until no process holds the pipe.

    They are replaced rather than closed, so that no object of `run`'s can name a socket of ours.
    """
    nothing = os.open(os.devnull, os.O_RDWR)
    inherited = {0, 1, 2}
    with suppress(OSError):
        inherited |= {int(path.name) for path in Path("/dev/fd").iterdir()}
    for descriptor in inherited - kept - {nothing}:
        os.dup2(nothing, descriptor)
    os.close(nothing)
