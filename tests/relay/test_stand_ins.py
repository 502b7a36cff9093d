"""The client never waits longer for a byte than the upstream made it wait, or 3 s."""

import pytest

from stallproxy.dialects.eventstream import HEARTBEAT
from stallproxy.mock.samples import PATHS, SAMPLES
from stallproxy.mock.server import Then, head
from tests.chat import COMMENT, DONE, PING, REQUEST, ROLE, STOP, WHOLE, call, say
from tests.relay.scene import Scene

USUAL = {"heartbeat": "30s", "header_wait": "4m"}
JSON = head(200, "application/json")


def heard(scene):
    scene.run()
    return sorted({round(at, 2) for at in (scene.head_at, *(each.at for each in scene.writes))})


def test_keepalives_before_content_are_stood_in_for():
    scene = Scene([head(), *[0.5, PING] * 16, WHOLE], **USUAL)
    assert heard(scene) == [3, 6, 8]
    assert scene.sent == COMMENT * 2 + PING * 16 + WHOLE


def test_a_slower_upstream_is_followed_at_its_own_pace():
    scene = Scene([10.0, head(), 7.0, PING, 40.0, PING, 1.0, PING, 9.0, WHOLE], **USUAL)
    assert heard(scene) == [10.05, 17, 47, 57, 60, 67]


def test_a_held_call_and_half_a_frame_are_stood_in_for():
    held = [head(), say("a"), call("[", "add"), *[0.4, call("1,")] * 17, call("1]"), STOP, DONE]
    assert heard(Scene(held, hold="tools", **USUAL)) == [0, 3, 6, 6.8]
    pieces = [step for byte in say("b")[:18] for step in (0.4, bytes([byte]))]
    trickle = [head(), say("a"), *pieces, say("b")[18:], DONE]
    assert heard(Scene(trickle, **USUAL)) == [0, 3, 6, 7.2]


@pytest.mark.parametrize("dialect", ["responses", "anthropic", "gemini", "ollama", "bedrock"])
def test_every_dialect_has_a_stand_in(dialect):
    sample = SAMPLES[dialect](["a"] * 10)
    flow = [step for frame in sample.content for step in (0.7, frame)]
    script = [head(200, sample.media_type), *sample.opening, *flow, *sample.closing]
    scene = Scene(script, path=PATHS[dialect], hold="all", **USUAL)
    assert heard(scene) == [3, 6, 7]
    assert scene.sent.endswith(b"".join(sample.opening + sample.content + sample.closing))


def test_bedrocks_heartbeat_from_another_proxy_is_no_content():
    script = [head(200, SAMPLES["bedrock"]([]).media_type), *[100.0, HEARTBEAT] * 20]
    scene = Scene(script, path=PATHS["bedrock"], attempts=1)
    assert (round(scene.answer.seconds), scene.faults) == (900, ["no_progress"])


def test_there_is_none_with_heartbeat_off():
    assert heard(Scene([head(), *[0.5, PING] * 16, WHOLE])) == [8]


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ([1.0, head(), ROLE, 1.5, DONE], 502),
        ([4.0, head(), 0.01, DONE], 502),
        ([head(503, "application/json"), b"{", 4.0, b"}"], 503),
    ],
    ids=["quick", "straight after a late head", "HTTP error"],
)
def test_quick_faults_still_end_in_a_status(script, status):
    assert Scene(*[script] * 4, backoff="1s", **USUAL).answer.status == status


def test_a_reply_of_unclear_kind_gets_its_own_head_and_blanks():
    document = Scene([JSON, *[2.0, b"\n"] * 4, b"{}"], **USUAL)
    assert (heard(document), document.sent) == ([3, 6, 8], b"\n" * 4 + b"{}")
    stream = Scene([head(200, "text/plain"), 10.0, ROLE, say("a"), Then.FREEZE], **USUAL)
    assert (heard(stream)[:2], stream.answer.fault) == ([3, 10], "stalled")


@pytest.mark.parametrize("start", [b" ", b'{"id'])
def test_a_slow_document_goes_out_as_it_is(start):
    script = [JSON, start, 5.0, b'":1}']
    scene = Scene(script, body=REQUEST | {"stream": False}, **USUAL)
    assert (heard(scene), scene.sent) == ([3, 5], start + b'":1}')
