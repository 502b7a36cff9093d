"""What every dialect has in common.

An instance of a dialect reads one upstream stream. Its class writes to the client, and goes by
what the client has `Seen`, which lags what was read whenever frames are held back.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, ClassVar, Final

import msgspec

from stallproxy.dialects.clients import UNKNOWN_CLIENT, ClientTraits
from stallproxy.dialects.payload import as_text, dig, sse
from stallproxy.dialects.request import Body, Request

# A model that loops on whitespace is alive but going nowhere.
MAX_BLANK_RUN: Final = 2000


class Kind(IntEnum):
    """What a frame carries, ordered by how hard it is to take back. Content starts at REASONING."""

    KEEPALIVE = auto()
    STRUCTURE = auto()
    """Role chunks, lifecycle events, the bare start of a block, finish reasons, usage."""
    REASONING = auto()
    SEALED_REASONING = auto()
    """Signed or encrypted, so it cannot be mixed with another attempt's."""
    TEXT = auto()
    OTHER = auto()
    """Audio, images, refusals, and whatever could not be read: doubt favours the upstream."""
    TOOL = auto()


class Stage(IntEnum):
    OPEN = auto()
    CLOSING = auto()
    """Some of the choices have finished."""
    FINISHED = auto()
    """The answer is whole as it stands."""
    ENDED = auto()
    """The event has come after which clients listen no more."""
    FAILED = auto()
    """That event is an error."""


# For the code that runs with every frame: in Python 3.11, `Kind.TEXT` costs as much as a call.
KEEPALIVE, STRUCTURE, REASONING, SEALED_REASONING, TEXT, OTHER, TOOL = Kind
OPEN, CLOSING, FINISHED, ENDED, FAILED = Stage


class Stop(Enum):
    """What a finish reason says about an answer with nothing in it."""

    UNEXPLAINED = auto()
    """No reason, or one that promises content."""
    PLAIN = auto()
    DELIBERATE = auto()
    """A spent budget, a filter, a refusal."""


class Framing(Enum):
    SSE = auto()
    LINES = auto()
    NONE = auto()


class Frame(msgspec.Struct, gc=False):
    raw: bytes
    kind: Kind
    stage: Stage
    """Where the stream stands with this frame read."""
    dialect: "type[Dialect]"
    identity: dict[str, Any] | None = None
    """The fields that name the stream, for the frames that the proxy adds to it."""
    sequence: int | None = None
    follows_call: bool = False
    """A call that the client is to run opened with this frame, or before it."""


@dataclass(slots=True)
class Seen:
    """What has gone out to the client."""

    dialect: "type[Dialect]"
    client: ClientTraits = UNKNOWN_CLIENT
    most: Kind = Kind.KEEPALIVE
    stage: Stage = Stage.OPEN
    identity: dict[str, Any] | None = None
    sequence: int | None = None

    @property
    def is_over(self) -> bool:
        return self.stage >= (Stage.ENDED if self.dialect.goes_on_after_finish else Stage.FINISHED)

    def note(self, frame: Frame) -> None:
        if frame.kind > self.most:
            self.most = frame.kind
        self.stage = frame.stage
        self.dialect = frame.dialect
        if self.identity is None:
            self.identity = frame.identity
        self.sequence = frame.sequence


@dataclass(frozen=True, slots=True)
class Failure:
    """An error of the proxy's own, before it is put into a dialect."""

    fault: str
    status: int
    message: str
    request_id: str
    clients_mistake: bool = False


class Dialect:
    name: ClassVar[str]
    paths: ClassVar[tuple[str, ...]] = ()
    """The endings of the request paths that speak it."""
    key_header: ClassVar[str | None] = None
    """Where its API takes a key, if not as a bearer token."""
    media_types: ClassVar[tuple[str, ...]] = ("text/event-stream",)
    framing: ClassVar[Framing] = Framing.SSE
    sentinel: ClassVar[bytes] = b""
    """The frame that ends a finished answer whose upstream neither sent it nor hung up."""
    ends_at_eof: ClassVar[bool] = False
    """It has no notion of finishing, so a clean end is a success."""
    goes_on_after_finish: ClassVar[bool] = False
    """A finish reason is no promise that nothing more will come."""
    reads_bare_json: ClassVar[bool] = False
    """Its clients read JSON that stands in the stream with no `data:` before it."""
    is_known: ClassVar[bool] = True
    """The request shows what format its reply will have."""
    recoverable: ClassVar[bool] = True
    """Such a stream comes from a model, not from an agent whose run has effects."""
    splices: ClassVar[bool] = False
    """Its chunks stand alone, so one attempt's can follow another's."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.stage = Stage.OPEN
        self.error: object = None
        """The error that the stream itself carried."""
        self.patient = False
        """Healthy models are known to go quiet here."""
        self.has_call = False
        """A tool call has opened that the client is to run."""
        self.quit = False
        """The last frame would make clients stop before the answer is finished."""
        self.unknown_frames = 0
        self.blank_run = 0
        self.stop = Stop.UNEXPLAINED
        self.finish_reason: str | None = None
        self.output_tokens: int | None = None
        self.reasoning_tokens: int | None = None
        self.identity: dict[str, Any] | None = None
        self.sequence: int | None = None
        self.thread_id: str | None = None
        self.run_id: str | None = None
        self._choice_done: dict[object, bool] = {}

    # The request

    @classmethod
    def wants_stream(cls, body: Body | None, query: str, accepts_sse: bool) -> bool:
        return accepts_sse if body is None else body.stream is True

    @classmethod
    def repeatable(cls, body: Body) -> bool:
        return True

    @classmethod
    def model(cls, body: Body | None, path: str) -> str | None:
        return as_text(body.model) if body else None

    @classmethod
    def claims_request(cls, body: Body) -> bool:
        """Whether the body is plainly this dialect's, whatever the path."""
        return False

    # The upstream's frames

    @classmethod
    def claims(cls, first: dict[str, Any]) -> bool:
        """Whether a stream that starts with this data is plainly in this dialect."""
        return False

    def read(self, data: bytes) -> Kind:
        """Take in one frame's data."""
        raise NotImplementedError

    def _content(self, kind: Kind, text: object = None) -> Kind:
        """Note content, with its text where it has any."""
        if not isinstance(text, str) or not text[-1:].isspace():
            self.blank_run = 0
        elif text.isspace():
            self.blank_run += len(text)
        else:
            self.blank_run = len(text) - len(text.rstrip())
        return kind

    def _unknown(self) -> Kind:
        self.unknown_frames += 1
        return self._content(Kind.OTHER)

    def _terminate(self, error: object = None) -> Kind:
        self.error = self.error or error
        self.stage = Stage.FAILED if self.error else Stage.ENDED
        return Kind.STRUCTURE

    def _move_to(self, stage: Stage) -> None:
        if self.stage < ENDED:
            self.stage = stage

    def _mark_choice(self, index: object, *, done: bool) -> None:
        """For dialects that finish with a reason for each choice."""
        self._choice_done[index] = done
        states = self._choice_done.values()
        if len(states) >= self.request.choices and all(states):
            self._move_to(Stage.FINISHED)
        else:
            self._move_to(Stage.CLOSING if any(states) else Stage.OPEN)

    def _continue_choice(self, index: object, kind: Kind) -> None:
        """New content takes back a finish reason."""
        done = self._choice_done.get(index)
        if done is None or (done and kind >= REASONING):
            self._mark_choice(index, done=False)

    # The proxy's own words

    @classmethod
    def heartbeat(cls, seen: Seen) -> bytes:
        return seen.client.comment

    @classmethod
    def error_body(cls, failure: Failure) -> dict[str, Any]:
        """The JSON of an HTTP error."""
        return {
            "error": {
                "message": failure.message,
                "type": "invalid_request_error" if failure.clients_mistake else "server_error",
                "param": None,
                "code": str(failure.status),
                "stallproxy": {"fault": failure.fault, "request_id": failure.request_id},
            }
        }

    @classmethod
    def error_frames(cls, failure: Failure, seen: Seen) -> bytes:
        return sse(cls.error_body(failure))


def error_message(body: object) -> str | None:
    """The words of an error body, wherever its provider puts them."""
    places = (("error", "message"), ("error",), ("message",), ("detail",))
    return next(filter(None, (as_text(dig(body, *place)) for place in places)), None)
