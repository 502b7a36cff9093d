"""A client's request, checked and read."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, get_args

from aiohttp import web
from multidict import MultiMapping

from stallproxy.config.settings import HoldMode, Settings
from stallproxy.config.units import parse_duration
from stallproxy.dialects import read_request
from stallproxy.dialects.base import Dialect
from stallproxy.dialects.inflate import inflate_start
from stallproxy.dialects.payload import decode_object
from stallproxy.dialects.request import Request
from stallproxy.relay.budget import Claim
from stallproxy.relay.clocks import Limits
from stallproxy.server.body import encoding_of, inflated, read_body
from stallproxy.server.guards import RejectedError, check_host, check_token
from stallproxy.upstream.forwarding import climbs


def _parse_hold(text: str) -> str:
    if text.lower() not in get_args(HoldMode):
        raise ValueError(f"write one of {', '.join(get_args(HoldMode))}")
    return text.lower()


def _parse_attempts(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ValueError("write a whole number, 1 or more")
    return int(text)


OVERRIDES: Final[dict[str, Callable[[str], Any]]] = {
    "first_timeout": parse_duration,
    "gap_timeout": parse_duration,
    "progress_timeout": parse_duration,
    "hold": _parse_hold,
    "attempts": _parse_attempts,
}


@dataclass(slots=True)
class Incoming:
    http: web.BaseRequest
    settings: Settings
    """With this request's overrides."""
    limits: Limits
    dialect: type[Dialect]
    request: Request
    body: bytearray
    claim: Claim

    @property
    def resendable(self) -> bool:
        return self.request.repeatable or self.http.method == "GET"

    def document(self) -> dict[str, Any] | None:
        """The body in full, for an attempt that has to change it."""
        return decode_object(
            inflate_start(self.body, encoding_of(self.http), self.settings.max_request_size)
        )

    def let_body_go(self) -> None:
        """No retry can need it any more."""
        self.body = bytearray()
        self.claim.resize(0)


async def receive(
    http: web.BaseRequest, settings: Settings, via: str, claim: Claim, inflating: asyncio.Lock
) -> Incoming:
    _check(http, settings, via)
    settings = _overridden(settings, http.headers)
    body = await read_body(http, settings, claim)
    dialect, request = read_request(
        method=http.method,
        path=http.path,
        query=http.rel_url.raw_query_string,
        accept=",".join(http.headers.getall("Accept", ())),
        data=await inflated(body, encoding_of(http), settings.max_request_size, inflating),
    )
    limits = Limits(
        first=settings.first_timeout,
        gap=settings.gap,
        progress=settings.progress_timeout,
        patience=settings.patience,
        frame_size=settings.max_frame_size,
    )
    return Incoming(http, settings, limits, dialect, request, body, claim)


def _check(http: web.BaseRequest, settings: Settings, via: str) -> None:
    path = http.rel_url.raw_path
    if http.method == "CONNECT" or not path.startswith("/"):
        message = "this is a reverse proxy: give its address as the base URL, not as HTTPS_PROXY"
        raise RejectedError(400, "bad_request", message)
    if climbs(path):
        raise RejectedError(400, "bad_request", "a path may not contain a .. segment")
    if any(via in entry for entry in http.headers.getall("Via", ())):
        message = "upstream leads back to this proxy: set it to the provider's base URL"
        raise RejectedError(508, "loop", message)
    check_host(http.headers, settings)
    check_token(http.headers, settings, or_basic=False)
    if "websocket" in http.headers.get("Upgrade", "").lower():
        raise RejectedError(426, "websocket", "WebSockets are not relayed: stream over HTTP")


def _overridden(settings: Settings, headers: MultiMapping[str]) -> Settings:
    changes = {}
    for name, parse in OVERRIDES.items():
        header = f"X-Stallproxy-{name.replace('_', '-').title()}"
        if value := headers.get(header, "").strip():
            try:
                changes[name] = parse(value)
            except ValueError as error:
                raise RejectedError(400, "bad_request", f"{header}: {error}") from None
    if "attempts" in changes:  # a client may spend less of the operator's money, not more
        changes["attempts"] = min(changes["attempts"], settings.attempts)
    if settings.observe:
        changes["attempts"] = 1
    return settings.model_copy(update=changes) if changes else settings
