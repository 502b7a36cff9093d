"""A stream played through the I/O-free core, as the pump would."""

from dataclasses import dataclass

from stallproxy.dialects.chat import Chat
from stallproxy.dialects.request import Request
from stallproxy.relay.clocks import Clocks, Limits
from stallproxy.relay.endings import Ending
from stallproxy.relay.hold import Hold, Keep
from stallproxy.relay.watch import Watch

LIMITS = Limits(first=300, gap=180, progress=900, patience=2, frame_size=2**26)


def watching(dialect=Chat, limits=LIMITS, **request):
    clocks = Clocks(limits.for_other_headers(), 0.0)
    return Watch(dialect, Request(**request), limits, clocks), clocks


def runs_out(clocks):
    """When the clocks are next due, and the ending that their second look gives."""
    due = clocks.next_check()
    assert clocks.check(due - 0.001) is None
    assert clocks.check(due) is None
    return due, clocks.check(clocks.next_check())


def after(*timed, limits=LIMITS, **request):
    """after((10, frame), ...) gives the deadline and its ending."""
    watch, clocks = watching(limits=limits, **request)
    for now, data in timed:
        clocks.heard(now)
        watch.feed(data, now)
        assert clocks.check(now) is None
    due, ending = runs_out(clocks)
    return due, watch.cut(ending).fault


@dataclass
class Played:
    sent: bytes
    ending: Ending
    watch: Watch


def play(*reads, dialect=Chat, broken=None, **request):
    watch, _ = watching(dialect, **request)
    hold, frames = Hold(Keep.NOTHING, fits=lambda size: True), []
    for data in reads:
        frames += [] if watch.ending else hold.admit(watch.feed(data, 0.0))
    frames += [] if watch.ending else hold.admit(watch.close(0.0, broken=broken))
    if watch.ending.relayable:
        frames += hold.release()
    return Played(b"".join(frame.raw for frame in frames), watch.ending, watch)


def cut_up(data, rng):
    cuts = sorted(rng.sample(range(1, len(data)), rng.randint(0, min(len(data) - 1, 20))))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]
