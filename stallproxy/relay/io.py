"""What a relay needs of the world. The server provides it with sockets, the simulator without."""

from typing import TYPE_CHECKING, Protocol

from stallproxy.dialects.shape import Head
from stallproxy.relay.clocks import Allowances

if TYPE_CHECKING:
    from stallproxy.relay.attempt import Attempt


class IO(Protocol):
    """No method waits. None calls the relay back, except that a write may pause the client."""

    def open(self, attempt: "Attempt") -> None:
        """Send the request along the attempt's route, and report what comes back."""

    def pause(self, attempt: "Attempt", paused: bool) -> None:
        """Stop or resume reading its socket."""

    def close(self, attempt: "Attempt") -> None:
        """Let its connection go. Nothing more may be reported of it."""

    def start(self, head: Head) -> None:
        """Send the client its status and headers."""

    def write(self, data: bytes) -> None: ...

    def end(self) -> None:
        """End the client's body cleanly."""

    def abort(self, *, reset: bool) -> None:
        """Break the client's connection, once it has had what was written."""

    def wake_by(self, when: float) -> None:
        """Call `on_timer` at this time, unless an earlier call is already due."""

    def request_body(self) -> bytes | bytearray:
        """The client's body, inflated."""

    def release_body(self) -> None:
        """No further attempt can need the client's body."""

    def log(self, event: str, **facts: object) -> None: ...

    def count_race(self, result: str) -> None: ...


class Route(Protocol):
    """An upstream that this request may go to, and what is known of it from other requests."""

    @property
    def name(self) -> str: ...

    @property
    def is_fallback(self) -> bool: ...

    @property
    def model(self) -> str | None:
        """The model that it is asked for."""

    def is_barred(self, now: float) -> bool:
        """Whether it is in an outage, which retries would only multiply."""

    def note_retry(self, now: float) -> None:
        """A retry has been planned for it, which may be the trial that a barred upstream gets."""

    def begin(self, attempt: "Attempt") -> None: ...

    def end(self, attempt: "Attempt", now: float) -> None: ...

    def always_gives_reason(self, dialect: str) -> bool:
        """Whether enough of its last whole answers had a finish reason that a missing one tells."""

    def suspicious_waits(self, allowances: Allowances) -> tuple[float, float]:
        """The waits for any byte and for content that its healthy streams do not have."""

    def allows_backup(self, *, joins: bool) -> bool:
        """Whether its budget has room for a backup, which `joins` the reply or restarts it."""

    def note_backup(self) -> None: ...

    def note_win(self, *, joins: bool) -> None: ...
