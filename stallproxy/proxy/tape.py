"""An attempt's bytes and timing, kept in case it turns out faulty."""

import re
from time import monotonic
from typing import Final

from stallproxy.dialects.shape import Head
from stallproxy.proxy.call import Outgoing
from stallproxy.relay.budget import Claim
from stallproxy.trail.capture import KEPT_HEADERS, MAX_SIZE, Answered, BodyState, Ended, Event, Read

_SECRET_NAMES: Final = re.compile(r"auth|key|token|secret|cookie|credential|sig", re.IGNORECASE)
_SHORTEST_SECRET: Final = 8
_READ_OVERHEAD: Final = 128


class Tape:
    def __init__(self, outgoing: Outgoing, claim: Claim) -> None:
        self.events: list[Event] = []
        self.clipped = False
        self.secrets = [
            word.encode(errors="replace")
            for name, value in (*outgoing.headers.items(), *outgoing.url.query.items())
            if _SECRET_NAMES.search(name)
            for word in re.split(r"[\s;=,]+", value)
            if len(word) >= _SHORTEST_SECRET
        ]
        self.claim = claim
        self._began = monotonic()

    def head(self, head: Head) -> None:
        kept = {name: head.headers[name] for name in KEPT_HEADERS if name in head.headers}
        self.events.append(Answered(self._now(), head.status, kept))

    def read(self, data: bytes) -> None:
        size = self.claim.size + len(data) + _READ_OVERHEAD
        self.clipped = self.clipped or size > MAX_SIZE or not self.claim.resize(size)
        if data and not self.clipped:
            self.events.append(Read(self._now(), data))

    def end(self, how: BodyState) -> None:
        self.events.append(Ended(self._now(), how))

    def _now(self) -> int:
        return round((monotonic() - self._began) * 1000)
