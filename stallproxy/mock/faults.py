"""The faults that a model name can ask for."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Final

from stallproxy.dialects import read_request
from stallproxy.dialects.payload import encode
from stallproxy.mock.samples import PATHS, SAMPLES, WORDS, Sample
from stallproxy.mock.server import Step, Then, Visit, head

PACE: Final = 0.03
ONCE: Final = "-once"
FAULTS: Final = {
    "healthy": "a whole answer",
    "slow": "a whole answer, with a pause of 2 s in the middle",
    "stall": "goes silent in mid-answer",
    "long-think": "a whole answer, with 3 s of silence in its reasoning",
    "stall-in-reasoning": "goes silent in its reasoning",
    "stall-mid-frame": "goes silent with half a frame sent",
    "stall-before-content": "opens the stream, then goes silent",
    "no-headers": "never answers",
    "keepalives": "starts the answer, then sends only keep-alives",
    "truncate": "ends cleanly in mid-answer",
    "reset": "resets the connection in mid-answer",
    "empty": "a 200 that finishes with no content",
    "error": "the stream carries the provider's own error",
    "skipped-error": "the stream carries an error in a form that the SDK skips",
    "failed-finish": "half an answer, with a finish reason that means failure",
    "half-call": "a tool call is cut inside its arguments, and the answer finishes",
    "html": "a 200 with a web page",
    "http-429": "HTTP 429",
    "http-503": "HTTP 503",
}
_NAMES: Final = {path: name for name, path in PATHS.items()}


class Faults:
    """Gives each visit the script that its path and model name ask for."""

    def __init__(self) -> None:
        self._due_to_pass: set[tuple[str, str | None]] = set()

    def __call__(self, visit: Visit) -> Iterable[Step]:
        http = visit.http
        if http.path.endswith("/models"):
            models = [{"id": name, "object": "model"} for name in FAULTS]
            return _json(200, {"object": "list", "data": models})
        dialect, request = read_request(
            method=http.method, path=http.path, query=http.query_string, accept="", data=visit.body
        )
        name = dialect.name if dialect.paths else _NAMES.get(http.path)
        if name is None:
            return _error(404, f"the mock serves {', '.join(PATHS.values())}")
        model = http.query.get("model") or request.model or "healthy"
        fault = model.removesuffix(ONCE)
        if fault not in FAULTS:
            return _error(404, f"the model name picks the fault: one of {', '.join(FAULTS)}")
        if dialect.paths and not request.wants_stream:
            return _error(400, 'the mock only streams: send "stream": true, or alt=sse for Gemini')
        if model != fault:
            turn = (fault, http.headers.get("Via"))  # each proxy in front has its own turns
            self._due_to_pass ^= {turn}
            fault = fault if turn in self._due_to_pass else "healthy"
        return script(fault, SAMPLES[name](WORDS))


def script(fault: str, sample: Sample, pace: float = PACE) -> Iterable[Step]:
    middle = len(sample.content) // 2
    opened: list[Step] = [head(media_type=sample.media_type), *sample.opening]
    half = [*opened, *_paced(sample.content[:middle], pace)]
    rest = [*_paced(sample.content[middle:], pace), *sample.closing]
    thinking = [*opened, *_paced(sample.reasoning, pace)]
    keepalives = _paced(itertools.repeat(sample.keepalive or b""), 0.25)
    scripts: dict[str, Iterable[Step] | None] = {
        "healthy": [*half, *rest],
        "slow": [*half, 2.0, *rest],
        "stall": [*half, Then.FREEZE],
        "long-think": [*thinking, 3.0, *half[len(opened) :], *rest] if sample.reasoning else None,
        "stall-in-reasoning": [*thinking, Then.FREEZE] if sample.reasoning else None,
        "stall-mid-frame": [*half, sample.content[middle][:20], Then.FREEZE],
        "stall-before-content": [*opened, Then.FREEZE],
        "no-headers": [Then.FREEZE],
        "keepalives": itertools.chain(half, keepalives) if sample.keepalive else None,
        "truncate": half,
        "reset": [*half, 0.05, Then.RESET],
        "empty": [*opened, *sample.empty] if sample.empty is not None else None,
        "error": [*opened, sample.error] if sample.error else None,
        "skipped-error": [*half, sample.skipped_error] if sample.skipped_error else None,
        "failed-finish": [*half, *sample.failed_finish] if sample.failed_finish else None,
        "half-call": [*half, *sample.half_call] if sample.half_call else None,
        "html": [head(200, "text/html"), b"<!doctype html><title>Sign in</title>"],
        "http-429": _error(429, "Rate limit reached", retry_after="1"),
        "http-503": _error(503, "Overloaded"),
    }
    return scripts[fault] or _error(400, f"this dialect has no such fault as {fault}")


def _paced(frames: Iterable[bytes], pace: float) -> Iterator[Step]:
    for frame in frames:
        if pace:
            yield pace
        yield frame


def _json(status: int, value: object, **headers: str) -> list[Step]:
    return [head(status, "application/json", **headers), encode(value)]


def _error(status: int, message: str, **headers: str) -> list[Step]:
    return _json(status, {"error": {"message": message}}, **headers)
