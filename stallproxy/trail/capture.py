"""Captures: the raw bytes and timing of a faulty attempt, as JSON lines.

They hold answers, so only their owner may read them. They hold no request, and a key that the
upstream echoed is blotted out.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Final, Literal

import msgspec

from stallproxy.config.units import millis
from stallproxy.dialects.inflate import inflate_start
from stallproxy.dialects.shape import Head
from stallproxy.relay.budget import Claim

FORMAT: Final = "stallproxy-capture"
VERSION: Final = 1
MAX_SIZE: Final = 16 * 2**20
MAX_FOLDER_SIZE: Final = 256 * 2**20
MAX_FILES: Final = 1000
KEPT_HEADERS: Final = ("content-type", "content-encoding", "retry-after", "retry-after-ms")
_NAME: Final = re.compile(r"\d{8}T\d{9}-[0-9a-f]+-\d+-[a-z_]+\.jsonl")
_SECRET_NAMES: Final = re.compile(r"auth|key|token|secret|cookie|credential|sig", re.IGNORECASE)
_SHORTEST_SECRET: Final = 8
_READ_OVERHEAD: Final = 128
BodyState = Literal["clean", "closed", "reset", "open"]


class CaptureError(Exception):
    """Says why the file cannot be played."""


class About(msgspec.Struct, kw_only=True):
    """A capture's first line."""

    format: str = FORMAT
    version: int = VERSION
    time: str
    request_id: str
    attempt: int
    upstream: str
    path: str
    model: str | None
    fault: str
    clipped: bool = False
    """The end of the body is missing."""


class Answered(msgspec.Struct, tag="head"):
    at_ms: int
    status: int
    headers: dict[str, str]


class Read(msgspec.Struct, tag="data"):
    at_ms: int
    data: bytes


class Ended(msgspec.Struct, tag="end"):
    at_ms: int
    how: BodyState


Event = Answered | Read | Ended


class Capture(msgspec.Struct, weakref=True):
    """One faulty attempt, with the keys that must be blotted out when it is saved."""

    about: About
    events: list[Event]
    secrets: list[bytes] = []


class CaptureBuffer:
    """An attempt's bytes and timing, kept in case it turns out faulty."""

    def __init__(self, sent: Iterable[tuple[str, str]], claim: Claim) -> None:
        """`sent` has the request's headers and query, whose keys are to be blotted out."""
        self.events: list[Event] = []
        self.clipped = False
        self.secrets = [
            word.encode(errors="replace")
            for name, value in sent
            if _SECRET_NAMES.search(name)
            for word in re.split(r"[\s;=,]+", value)
            if len(word) >= _SHORTEST_SECRET
        ]
        self.claim = claim
        self._began = monotonic()

    def head(self, head: Head) -> None:
        kept = {name: head.headers[name] for name in KEPT_HEADERS if name in head.headers}
        self.events.append(Answered(millis(monotonic() - self._began), head.status, kept))

    def read(self, data: bytes) -> None:
        if data and not self.clipped:
            size = self.claim.size + len(data) + _READ_OVERHEAD
            self.clipped = size > MAX_SIZE or not self.claim.resize(size)
            self.events += [] if self.clipped else [Read(millis(monotonic() - self._began), data)]

    def end(self, how: BodyState) -> None:
        self.events.append(Ended(millis(monotonic() - self._began), how))


def save(folder: Path, captures: list[Capture]) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for capture in captures:
        about = capture.about
        moment = re.sub(r"[-:.]", "", about.time[:23])
        path = folder / f"{moment}-{about.request_id}-{about.attempt}-{about.fault}.jsonl"
        draft = path.with_suffix(".part")
        try:
            with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(f"{json.dumps(line)}\n" for line in _lines(capture))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    _prune(folder)


def load(path: Path) -> Capture:
    number = 1
    try:
        first, *rest = path.read_bytes().strip().splitlines() or [b""]
        about = json.loads(first)
        if not isinstance(about, dict) or about.get("format") != FORMAT:
            raise ValueError("its first line does not name the format")
        if about.get("version") != VERSION:
            version = about.get("version")
            raise CaptureError(
                f"{path} is in format {version}, and this stallproxy reads {VERSION}"
            )
        capture = Capture(msgspec.convert(about, About), [])
        for number, line in enumerate(rest, 2):  # noqa: B007
            capture.events.append(_event(json.loads(line)))
    except OSError as error:
        raise CaptureError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise CaptureError(f"{path} is not a capture, at line {number}: {error}") from None
    if not capture.events or not isinstance(capture.events[-1], Ended):
        raise CaptureError(f"{path} is cut short: its last line is not an end")
    return capture


def _event(line: object) -> Event:
    if isinstance(line, dict) and isinstance(line.get("data"), str):
        line["data"] = line["data"].encode(errors="surrogateescape")
    event: Event = msgspec.convert(line, Event, builtin_types=[bytes])
    return event


def _lines(capture: Capture) -> Iterator[object]:
    """Bytes go as text, so that a person can read them; those that aren't UTF-8 as surrogates."""
    body, at = _blotted(capture), 0
    yield msgspec.to_builtins(capture.about)
    for event in capture.events:
        line = msgspec.to_builtins(event, builtin_types=[bytes])
        if isinstance(event, Read):
            line["data"] = body[at : (at := at + len(event.data))].decode(errors="surrogateescape")
        yield line


def _blotted(capture: Capture) -> bytes:
    """The whole body at once, since a key may straddle two reads."""
    body = b"".join(event.data for event in capture.events if isinstance(event, Read))
    heads = (event.headers for event in capture.events if isinstance(event, Answered))
    if encoding := next(heads, {}).get("content-encoding", "").lower():
        plain = inflate_start(body, encoding, 4 * MAX_SIZE)
        if any(secret in plain for secret in capture.secrets):
            capture.about.clipped = True  # there is no blotting inside a compressed body
            return b""
    for secret in capture.secrets:
        body = body.replace(secret, b"*" * len(secret))
    return body


def _prune(folder: Path) -> None:
    """The oldest go first. Files of any other name are not ours to count."""
    ours = sorted((path for path in folder.iterdir() if _NAME.fullmatch(path.name)), reverse=True)
    size = 0
    for count, path in enumerate(ours, 1):
        with suppress(FileNotFoundError):  # another proxy was quicker
            size += path.stat().st_size
            if size > MAX_FOLDER_SIZE or count > MAX_FILES:
                path.unlink()
