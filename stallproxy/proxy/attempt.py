"""One try at the upstream: a line and its watch. It gives frames or an ending, and never writes."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from time import monotonic, time
from typing import Final

from stallproxy.dialects.base import Frame, error_message
from stallproxy.dialects.inflate import CorruptError, Inflater, inflate_start
from stallproxy.dialects.payload import decode_object
from stallproxy.dialects.shape import PEEK_LIMIT, Head, Shape, shape_of
from stallproxy.proxy.call import Outgoing
from stallproxy.proxy.express import Express
from stallproxy.proxy.incoming import Incoming
from stallproxy.proxy.line import Line
from stallproxy.relay.clocks import Allowance, Clocks, Limits
from stallproxy.relay.endings import WHOLE, Ending, truncated
from stallproxy.relay.refusals import http_error
from stallproxy.relay.watch import Watch
from stallproxy.upstream.client import Upstream

FRAME_OVERHEAD: Final = 128


class Attempt:
    def __init__(
        self,
        upstream: Upstream,
        incoming: Incoming,
        outgoing: Outgoing,
        limits: Limits,
        *,
        continues: bool,
        on_quiet: Callable[[float, Allowance], None],
    ) -> None:
        self.began = monotonic()
        self.ended: float | None = None
        self.ending: Ending | None = None
        self.spared: Ending | None = None
        """Under `observe`: the first fault, for which it would have been cut."""
        self.had_content = False
        """At its ending, or at the fault that was spared."""
        self.silence = 0.0
        """Likewise."""
        self.head: Head | None = None
        self.watch: Watch | None = None
        """Set once the reply has turned out to be a stream."""
        self._incoming, self._limits, self._continues = incoming, limits, continues
        self._is_other = False
        self._peeked = b""
        self._ahead: list[Frame] = []
        self._inflater: Inflater | None = None
        allowances = limits.for_other_headers()
        if incoming.request.wants_stream:
            allowances = limits.for_stream(content=False, patient=False)
        self.clocks = Clocks(allowances, self.began)
        self.line = Line(upstream, outgoing, self.clocks, on_overdue=self._judge, on_quiet=on_quiet)

    @property
    def upstream_request_id(self) -> str | None:
        return self.head.request_id if self.head else None

    @property
    def reached(self) -> bool:
        return self.line.call.reached

    @property
    def has_content(self) -> bool:
        return self.watch is not None and self.watch.has_content

    def standing(self) -> Ending | None:
        """The ending, or what is clear of it before the rest of the reply has been read."""
        if self.ending is None and self.watch and self.watch.reader.error:
            return self.watch.verdict()
        if self.ending is None and self._is_other and (head := self.head):
            return WHOLE if head.status < 300 else http_error(head.status, head.headers, time())
        return self.ending

    async def answer(self) -> Head | None:
        """The reply's head, or None with an ending."""
        found = await self.line.head()
        if isinstance(found, Ending):
            self.end(found)
        elif found:
            self.head = found
            if not (found.watchable and self._incoming.request.wants_stream):
                self.clocks.allowances = self._limits.for_other_body()
        return self.head

    async def recognise(self, head: Head) -> None:
        """Set `watch` if the reply is a stream, or `ending` if it should have been one."""
        incoming, complete = self._incoming, False
        while True:
            shape = shape_of(head, self._peeked, incoming.dialect, incoming.request, complete)
            if shape is not Shape.UNCLEAR:
                break
            data = await self.line.read()
            if data is None:
                return
            self._peeked, complete = self._peeked + data, not data
        if isinstance(shape, Ending):
            self._judge(shape)
        elif isinstance(shape, Shape):
            self._is_other = True
            self.clocks.allowances = self._limits.for_other_body()
        else:
            self._inflater = Inflater(head.encoding) if head.encoding else None
            self.watch = Watch(shape, incoming.request, self._limits, self.clocks)
            self.watch.continues = self._continues

    async def read_ahead(self) -> None:
        """Read a stream up to its first content, and keep the frames for `frames` to give."""
        ahead, room = list[Frame](), self._incoming.settings.max_hold_size
        while self.watch and not self.has_content and not self.standing() and room > 0:
            ahead += (frames := await self.frames())
            room -= sum(len(frame.raw) + FRAME_OVERHEAD for frame in frames)
        self._ahead = ahead

    async def frames(self, offer: Callable[[list[Frame]], bool] | None = None) -> list[Frame]:
        """A stream's next whole frames. Empty once there is an ending.

        Those that `offer` takes in the meantime, on the fast path, are not given again.
        """
        watch, frames, self._ahead = self.watch, self._ahead, []
        assert watch is not None
        express = Express(watch, self.clocks, offer) if offer else None
        while not frames and not watch.ending:
            try:
                data = await (self._inflated() if self._inflater else self._next_bytes(express))
            except CorruptError as error:
                frames = watch.close(monotonic(), broken=str(error))
            else:
                if data:
                    frames = watch.feed(data, monotonic())
                elif data is not None:
                    frames = watch.close(monotonic(), broken=self._how_broken(watch))
                elif express:
                    frames = express.left_over
            if watch.ending:
                self._judge(watch.ending)
        return frames

    async def body(self) -> bytes:
        """The next bytes of a reply that is no stream. Empty once there is an ending."""
        data = await self._next_bytes()
        if data == b"":
            self.end(truncated(how) if (how := self.line.call.broken) else WHOLE)
        return data or b""

    async def complaint(self, head: Head) -> str | None:
        """The message in the body of an HTTP error."""
        self.clocks.progressed(monotonic())
        self.clocks.allowances = self._limits.for_finished_answer()  # no message is worth a wait
        start = text = b""
        while len(start) < PEEK_LIMIT and decode_object(text) is None:
            if not (data := await self._next_bytes()):
                break
            start += data
            text = bytes(inflate_start(start, head.encoding, PEEK_LIMIT))
        plain = " ".join(text.decode(errors="replace").split())
        return error_message(decode_object(text)) or plain[:300] or None

    def end(self, ending: Ending) -> None:
        """Stop here, and let the socket go. The first ending stands."""
        if self.ending is None:
            if not self.reached:
                ending = replace(ending, sent=False)
            self.ending = self.watch.cut(ending) if self.watch else ending
            self.ended = monotonic()
            self._note_state()
            self.line.close()

    def overrule(self, ending: Ending) -> None:
        """End for a reason that matters more than however the body ended."""
        self.end(ending)
        self.ending = ending

    def _judge(self, ending: Ending) -> None:
        """Act on what the clocks or the watch found, unless the proxy only observes."""
        if not self._incoming.settings.observe:
            return self.end(ending)
        self.clocks.stop()
        if ending.fault and not self.spared:
            self._note_state()
            self.spared = ending
        return None

    def _how_broken(self, watch: Watch) -> str | None:
        # Both, since some servers never write their encoding's trailer.
        cut = self._inflater and self._inflater.in_mid_member and watch.in_mid_frame
        return self.line.call.broken or ("its compressed body was cut short" if cut else None)

    def _note_state(self) -> None:
        if not self.spared:
            self.had_content, self.silence = self.has_content, self.clocks.silence(monotonic())

    async def _next_bytes(self, express: Express | None = None) -> bytes | None:
        """Empty at the end of the body. None if there is an ending instead."""
        peeked, self._peeked = self._peeked, b""
        return peeked or await self.line.read(express)

    async def _inflated(self) -> bytes | None:
        assert self._inflater is not None
        await asyncio.sleep(0)  # one read may inflate a thousandfold: let other streams run
        while not (plain := self._inflater.read()):
            if not (data := await self._next_bytes()):
                return data
            self._inflater.feed(data)
        return plain
