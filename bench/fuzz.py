"""Coverage-guided fuzzing of the framers and the dialect readers. Needs `pip install atheris`.

Arguments go to libFuzzer. A finding is written to the working folder; pass its name to rerun it.
"""

import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stallproxy"]):
    from stallproxy import dialects
    from stallproxy.config.policy import policy_of
    from stallproxy.config.settings import Settings
    from stallproxy.dialects.base import Dialect, Failure, Frame, Seen
    from stallproxy.dialects.chat.chunks import mirrored
    from stallproxy.dialects.chat.resume import Overlap, Transcript
    from stallproxy.dialects.chat.splice import Splice
    from stallproxy.dialects.framing import SSEFramer
    from stallproxy.dialects.request import Request
    from stallproxy.mock.samples import SAMPLES, chat_chunk
    from stallproxy.relay.clocks import Clocks, for_stream
    from stallproxy.relay.watch import Watch

POLICY = policy_of(Settings.model_validate({"upstream": "http://unused.invalid"}))
FRAMED = [dialect for dialect in dialects.DIALECTS if dialect.name != "agui_protobuf"]
VALUES = ["null", "true", "[]", "{}", '""', "0", "-1", "1e999", "NaN", '"\\ud800"', "[{}]", "[[]]"]


def watched(dialect: type[Dialect], reads: list[bytes]) -> tuple[list[Frame], object]:
    clocks = Clocks(for_stream(POLICY), 0)
    watch, frames = Watch(dialect, Request(), POLICY, clocks), list[Frame]()
    for data in reads:
        frames += [] if watch.ending else watch.feed(data, 0)
    frames += [] if watch.ending else watch.close(0, broken=None)
    assert watch.ending is not None
    return frames, (watch.ending, watch.ending.transient, watch.chunks, watch.most)


def check(given: bytes) -> None:
    """The first byte picks the dialect, and the second the size of a read."""
    if len(given) < 2:
        return
    dialect, size, data = FRAMED[given[0] % len(FRAMED)], given[1] + 1, given[2:]
    frames, verdict = watched(dialect, [data])
    again, same = watched(dialect, [data[at : at + size] for at in range(0, len(data), size)])
    sent, sent_again = (b"".join(frame.raw for frame in each) for each in (frames, again))
    assert verdict == same and sent.rstrip(b"\r\n") == sent_again.rstrip(b"\r\n")
    assert data.startswith(sent.rstrip(b"\r\n"))

    seen = Seen(dialect)
    for frame in frames:
        seen.note(frame)
        assert SSEFramer.data(frame.raw) == _data_by_the_book(frame.raw)
    seen.dialect.heartbeat(seen)
    seen.dialect.error_frames(Failure("stalled", 504, "message", "id"), seen)
    if seen.dialect.splices:
        splice = Splice(seen.identity, after_reasoning=True, overlap=Overlap("A b", " "))
        transcript = Transcript("prefix", lambda size: True)
        transcript.note([mirrored(frame) for frame in splice.rewrite(frames)])
        transcript.continuation({"messages": [{}], "max_tokens": 9})
    dialects.read_request(
        method="POST", path="".join(dialect.paths), query="", accept="", data=data
    )


def _data_by_the_book(frame: bytes) -> bytes:
    lines = re.split(rb"\r\n|\r|\n", frame.removeprefix(b"\xef\xbb\xbf"))
    found = (re.match(rb" *data:(.*)", line, re.DOTALL) for line in lines)
    return b"\n".join(match[1] for match in found if match).strip()


def write_seeds(folder: Path) -> None:
    call = {"index": 0, "id": "1", "function": {"name": "f", "arguments": "{"}}
    rich = {"reasoning": "a", "reasoning_details": [{"text": "a"}], "tool_calls": [call]}
    for index, dialect in enumerate(FRAMED):
        sample = SAMPLES[dialect.name](["A", " b"])
        frames = [*sample.opening, *sample.content, *sample.closing]
        for number, seed in enumerate([b"".join(frames), *frames, sample.error, chat_chunk(rich)]):
            (folder / f"{index}-{number}").write_bytes(bytes([index, 6]) + (seed or b""))


def write_dictionary(path: Path) -> None:
    """Every word that the readers know, as a key and as a value."""
    sources = "".join(each.read_text() for each in Path(dialects.__file__).parent.rglob("*.py"))
    names = set(
        re.findall(r'"([\w.]{2,40})"', sources) + re.findall(r"^    (\w+): ", sources, re.M)
    )
    tokens = [*VALUES, *(f'"{name}"' for name in names), "data: ", "\r\n", "\n\n", "[DONE]"]
    tokens += [f'"{name}":{value},' for name in names for value in ('"a"', "[{}]", "{}", "1")]
    escaped = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in tokens)
    path.write_text("".join(f'"{token}"\n' for token in escaped))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds, tempfile.TemporaryDirectory() as other:
        write_seeds(Path(seeds))
        write_dictionary(words := Path(other, "words"))
        rerun = any(not argument.startswith("-") for argument in sys.argv[1:])
        usual = [
            "-max_total_time=600",
            "-seed=1",
            "-timeout=5",
            f"-dict={words}",
            *[seeds] * (not rerun),
        ]
        atheris.Setup([sys.argv[0], *usual, *sys.argv[1:]], check)
        atheris.Fuzz()
