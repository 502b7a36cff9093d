"""One client request, from its first byte to its record."""

import asyncio
import secrets
from time import monotonic, time

from aiohttp import web

from stallproxy.dialects.base import Failure
from stallproxy.dialects.plain import Plain
from stallproxy.proxy import forwarding
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.call import Outgoing
from stallproxy.proxy.downstream import Downstream
from stallproxy.proxy.incoming import Incoming, RejectedError, receive
from stallproxy.proxy.recording import Recording
from stallproxy.proxy.upstream import Upstream
from stallproxy.settings import Settings
from stallproxy.trail.record import Record
from stallproxy.watch.endings import ABANDONED, Ending, explain, not_a_stream, refused
from stallproxy.watch.hold import Hold
from stallproxy.watch.shape import Head


class Exchange:
    def __init__(
        self, http: web.BaseRequest, settings: Settings, upstream: Upstream, via: str
    ) -> None:
        self._http, self._settings, self._upstream, self._via = http, settings, upstream, via
        self.recording = Recording(secrets.token_hex(8), http.path, time(), monotonic())
        self.downstream = Downstream(http, settings, self.recording.request_id)
        self._attempt: Attempt | None = None
        self._interruption: Ending | None = None

    async def run(self) -> None:
        try:
            incoming = await receive(self._http, self._settings, self._via)
            self.recording.model = incoming.request.model
            await self._forward(incoming)
        except RejectedError as error:
            self.recording.failed = True
            self.downstream.fail(error.failure(self.recording.request_id))
        except ConnectionError:
            pass  # the client left
        finally:
            self.downstream.stop_beating()
            if self._attempt:
                self._attempt.end(ABANDONED)

    def interrupt(self, ending: Ending) -> None:
        self._interruption = ending
        if self._attempt:
            self._attempt.end(ending)

    def record(self) -> Record:
        return self.recording.record(self.downstream)

    async def _forward(self, incoming: Incoming) -> None:
        downstream = self.downstream
        if incoming.request.wants_stream and incoming.dialect is not Plain:
            downstream.await_stream(incoming.dialect)
        attempt = self._begin(incoming)
        head = await self._open(attempt, incoming)
        if attempt.watch:
            ending = await self._relay_stream(attempt)
        elif head is None or attempt.ending:
            assert attempt.ending is not None
            ending = attempt.ending
        elif downstream.started:
            ending = await self._too_late(attempt, head)
        else:
            return await self._relay_other(attempt, head)
        if not ending.relayable:
            await self._fail(attempt, ending)
        self.recording.note(attempt)
        return await downstream.flushed()

    def _begin(self, incoming: Incoming) -> Attempt:
        http, base = self._http, self._settings.upstream
        headers = forwarding.upstream_headers(http.headers, base)
        headers.add("Via", self._via)
        if incoming.request.wants_stream:
            headers["Accept-Encoding"] = "identity"
        url = forwarding.join(base, http.rel_url.raw_path, http.rel_url.raw_query_string)
        resendable = incoming.request.repeatable or http.method == "GET"
        outgoing = Outgoing(http.method, url, headers, incoming.body, resendable)
        incoming.body = b""
        attempt = self._attempt = Attempt(self._upstream, incoming, outgoing)
        self.downstream.attempts += 1
        self.recording.attempts.append((forwarding.public(base), attempt))
        if self._interruption:
            attempt.end(self._interruption)
        return attempt

    async def _open(self, attempt: Attempt, incoming: Incoming) -> Head | None:
        """Wait until it is clear what kind of reply this is."""
        head = await attempt.answer()
        if head is None:
            return None
        if not head.watchable:
            self.downstream.expect_other()
        elif not head.media_type and incoming.request.wants_stream:
            self.downstream.expect_stream(head, incoming.dialect)
        await attempt.recognise(head)
        if attempt.watch:
            self.downstream.expect_stream(head, type(attempt.watch.reader))
        return head

    async def _relay_stream(self, attempt: Attempt) -> Ending:
        downstream, hold = self.downstream, Hold(max_size=self._settings.max_hold_size)
        downstream.start_stream()
        while frames := await attempt.frames():
            downstream.send(hold.admit(frames))
            await downstream.flushed()
        assert attempt.ending is not None and attempt.watch is not None
        if attempt.ending.relayable:
            downstream.send(hold.release())
            downstream.end(attempt.watch.sentinel)
        return attempt.ending

    async def _relay_other(self, attempt: Attempt, head: Head) -> None:
        downstream = self.downstream
        downstream.start_other(head)
        while data := await attempt.body():
            downstream.write(data)
            await downstream.flushed()
        if attempt.ending and attempt.ending.fault:
            self.recording.failed = True
            downstream.abort()  # so that half a body never looks whole
        else:
            downstream.end()
        self.recording.note(attempt)

    async def _too_late(self, attempt: Attempt, head: Head) -> Ending:
        """The client has had a 200 for a stream, and this reply is none."""
        if head.status < 300:
            ending = not_a_stream(head.media_type or "something else")
        else:
            ending = refused(head.status, await attempt.complaint(head))
        attempt.overrule(ending)
        return ending

    async def _fail(self, attempt: Attempt, ending: Ending) -> None:
        await asyncio.sleep(0)  # the loop closes the aborted upstream socket first
        watch = attempt.watch
        message = explain(
            ending,
            silence=attempt.silence,
            elapsed=monotonic() - self.recording.began,
            chunks=watch.chunks if watch else 0,
            attempts=self.downstream.attempts,
            upstream_request_id=attempt.upstream_request_id,
        )
        self.recording.failed = True
        failure = Failure(str(ending.fault), ending.status, message, self.recording.request_id)
        self.downstream.fail(failure, after=watch.unterminated if watch else b"")
