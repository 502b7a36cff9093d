"""One client request, from its first byte to its record."""

import asyncio
import logging
import secrets
from contextlib import suppress
from dataclasses import replace
from time import monotonic, time

from aiohttp import web

from stallproxy.config.units import OFF
from stallproxy.dialects.base import Failure
from stallproxy.dialects.plain import Plain
from stallproxy.dialects.shape import Head
from stallproxy.proxy.attempt import Attempt
from stallproxy.proxy.delivery import Delivery
from stallproxy.proxy.downstream import Downstream
from stallproxy.proxy.incoming import Incoming, receive
from stallproxy.proxy.race import race
from stallproxy.proxy.raw import observe, relay_raw
from stallproxy.proxy.series import Series
from stallproxy.proxy.shared import Shared
from stallproxy.relay.budget import Claims
from stallproxy.relay.decide import Last, Plan, decide
from stallproxy.relay.endings import Ending, explain, not_a_stream
from stallproxy.server.guards import RejectedError
from stallproxy.server.recording import Recording


class Exchange:
    def __init__(self, http: web.BaseRequest, shared: Shared) -> None:
        self._http, self._shared = http, shared
        self.recording = Recording(secrets.token_hex(8), http.path, time(), monotonic())
        self.downstream = Downstream(http, shared.settings, self.recording.request_id)
        self._claims = Claims(shared.budget)
        self._series: Series | None = None
        self._interruption: Ending | None = None

    async def run(self) -> None:
        try:
            await self._serve()
        except RejectedError as error:
            self.recording.log_rejection(error)
            self.downstream.fail(error.failure(self.recording.request_id))
        except ConnectionError:
            pass  # the client left
        except Exception as error:  # aiohttp would write its 500 into the middle of the stream
            logging.getLogger(__name__).exception("a request failed inside the proxy")
            message = f"stallproxy: internal error ({type(error).__name__}): see the proxy's log"
            if not self.downstream.ended:
                self.downstream.fail(Failure("internal", 500, message, self.recording.request_id))
        finally:
            self.downstream.stop_beating()
            if self._series:
                self._series.close()
            self._claims.end()
        with suppress(ConnectionError):
            await self.downstream.emptied()

    def interrupt(self, ending: Ending) -> None:
        self._interruption = ending
        if self._series:
            self._series.interrupt(ending)
        elif not self._http.content.is_eof() and not self.downstream.ended:  # still uploading
            rejection = RejectedError(ending.status, str(ending.fault), ending.what)
            self.downstream.fail(rejection.failure(self.recording.request_id))
            self.downstream.abort()

    async def _serve(self) -> None:
        shared, claims = self._shared, self._claims
        incoming = await receive(
            self._http, shared.settings, shared.via, claims.new(), shared.inflating
        )
        self.recording.model = incoming.request.model
        delivery = Delivery(incoming, self.downstream, claims.new())
        series = self._series = Series(shared, incoming, delivery, self.recording, claims)
        if self._interruption:
            series.interrupt(self._interruption)
        if incoming.settings.observe:
            await self._observe(incoming, series.begin(series.first_plan))
        else:
            await self._forward(incoming, series, delivery)

    async def _observe(self, incoming: Incoming, attempt: Attempt) -> None:
        incoming.let_body_go()
        if head := await attempt.answer():
            await observe(attempt, head, self.downstream)
        elif attempt.ending:
            await self._fail(attempt, attempt.ending)

    async def _forward(self, incoming: Incoming, series: Series, delivery: Delivery) -> None:
        """The loop over attempts."""
        if incoming.request.wants_stream and incoming.dialect is not Plain:
            self.downstream.await_stream(incoming.dialect)
        step: Plan | Last = series.first_plan
        while isinstance(step, Plan):
            attempt = series.begin(step)
            if delivery.seam and incoming.settings.hedge_after != OFF:
                attempt = await race(attempt, series, delivery, incoming.settings.hedge_after)
                self.recording.last = attempt
            else:
                await delivery.open(attempt)
            ending = await delivery.pump(attempt)
            delivery.check_seam(ending)
            step = decide(ending, series.situation())
            if isinstance(step, Plan):
                series.discard(attempt)
                delivery.make_way(ending)
                await series.back_off(step)

        incoming.let_body_go()
        if step is Last.FAIL or attempt.head is None:
            await self._fail(attempt, ending)
        elif attempt.watch:
            await delivery.finish(attempt)
        elif self.downstream.started:
            await self._too_late(attempt, attempt.head, ending)
        else:
            await relay_raw(attempt, attempt.head, self.downstream)

    async def _too_late(self, attempt: Attempt, head: Head, ending: Ending) -> None:
        """The client has had a 200 for a stream, and this reply is none."""
        if ending.http_error:
            ending = replace(ending, quote=await attempt.complaint(head))
        else:
            ending = not_a_stream(head.media_type or "something else")
        attempt.overrule(ending)
        await self._fail(attempt, ending)

    async def _fail(self, attempt: Attempt, ending: Ending) -> None:
        await asyncio.sleep(0)  # the loop closes the aborted upstream socket first
        message = explain(
            ending,
            silence=attempt.silence,
            elapsed=monotonic() - self.recording.began,
            chunks=attempt.watch.chunks if attempt.watch else 0,
            attempts=self.downstream.attempts,
            upstream_request_id=attempt.upstream_request_id,
        )
        request_id = self.recording.request_id
        self.downstream.fail(Failure(str(ending.fault), ending.status, message, request_id))
