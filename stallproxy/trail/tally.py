"""The running totals that the page, `status` and the last line of `run` all give."""

from collections import Counter
from http import HTTPStatus
from typing import Final

from stallproxy.trail.record import ASKED, SERVED, Outcome, Record

WEBSOCKET: Final = "websocket"
KINDS: Final[dict[str, str]] = {
    Outcome.OK: "whole",
    Outcome.RECOVERED: "mended",
    ASKED: "handed back to the agent",
    Outcome.FAILED: "failed",
    Outcome.REFUSED: "with an error relayed",
    Outcome.CLIENT_GONE: "left by the client",
    WEBSOCKET: "relayed as a WebSocket",
}
"""The words for each kind of ending, in the order in which they are shown."""


def is_probe(record: Record) -> bool:
    """Codex asks for a WebSocket before each real request, and expects to be refused."""
    return record.status == HTTPStatus.UPGRADE_REQUIRED


def kind_of(record: Record) -> str:
    if record.status == HTTPStatus.SWITCHING_PROTOCOLS:
        return WEBSOCKET
    if record.restart == ASKED:
        return ASKED
    return record.outcome


def extra_requests(attempts: int, restart: str | None) -> int:
    """The upstream requests beyond the one that an answer takes."""
    if restart == ASKED:
        return attempts  # the answer takes a request of its own
    if restart == SERVED:
        return -1  # a backup that was counted as extra has become that request
    return max(attempts - 1, 0)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


class Tally:
    """Counts requests by how they ended."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.extra_requests = 0

    @property
    def requests(self) -> int:
        return self.kinds.total()

    @property
    def watched(self) -> int:
        """A WebSocket is relayed unwatched."""
        return self.requests - self.kinds[WEBSOCKET]

    def add(self, record: Record) -> None:
        if not is_probe(record):
            self.kinds[kind_of(record)] += 1
            self.extra_requests += extra_requests(record.attempts, record.restart)

    def parts(self) -> list[tuple[str, str]]:
        """Each kind that has come up, and the words for its count."""
        shown = (kind for kind in KINDS if self.kinds[kind])
        return [(kind, f"{self.kinds[kind]:,} {KINDS[kind]}") for kind in shown]

    def cost(self) -> str:
        """Empty if there was none."""
        if self.extra_requests > 0:
            return counted(self.extra_requests, "extra upstream request")
        return ""

    def __str__(self) -> str:
        line = counted(self.requests, "request")
        if self.requests:
            line += ": " + ", ".join(words for _, words in self.parts())
        if cost := self.cost():
            line += f"; {cost}"
        return line
