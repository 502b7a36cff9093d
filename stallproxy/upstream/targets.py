"""Where an attempt can go, and the request as that place gets it. No I/O."""

import re
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import quote, unquote_plus

import msgspec
from multidict import CIMultiDict
from yarl import URL

from stallproxy.config.addresses import is_loopback, same_origin
from stallproxy.config.settings import Settings, SettingsError
from stallproxy.dialects.payload import encode
from stallproxy.proxy.call import Outgoing
from stallproxy.proxy.incoming import Incoming
from stallproxy.upstream import forwarding
from stallproxy.upstream.health import Health

# An allow-list, because a gateway's secret can stand in a header of any name.
_FOR_ANY_ORIGIN: Final = frozenset(
    {"content-type", "content-encoding", "accept", "accept-encoding", "user-agent"}
    | {"anthropic-version", "anthropic-beta", "openai-beta", "api-version"}
)
_KEY_HEADERS: Final = ("x-api-key", "x-goog-api-key")
_KEY_PARAMETERS: Final = re.compile(
    r".*(key|secret|signature|password|credential|(?<!page)(?<!page_)token)|auth\w*|code|sig",
    re.IGNORECASE,
)
_MODEL_IN_PATH: Final = re.compile(r"(?<=/models/)[^/]+(?=(:|%3A)\w+$)", re.IGNORECASE)


@dataclass(slots=True)
class Target:
    url: URL
    foreign: bool = False
    """Not the origin that the client's keys are for."""
    api_key: str | None = field(default=None, repr=False)
    model: str | None = None
    health: Health = field(default_factory=Health)
    name: str = field(init=False)
    """The URL as it may be shown."""

    def __post_init__(self) -> None:
        self.name = forwarding.public(self.url)

    @property
    def stores_a_key(self) -> bool:
        in_query = any(map(_is_key, self.url.raw_query_string.split("&")))
        return bool(self.api_key or self.url.user or self.url.password or in_query)

    def outgoing(
        self, incoming: Incoming, via: str, *, pooled: bool, document: dict[str, Any] | None
    ) -> Outgoing:
        """`document` takes the place of the client's body."""
        headers = self._headers(incoming)
        headers.add("Via", via)
        if incoming.request.wants_stream:
            headers["Accept-Encoding"] = "identity"
        if self.model and "model" in (asked := document or incoming.document() or {}):
            document = asked | {"model": self.model}
        body = incoming.body if document is None else _encoded(document)
        if document is not None:
            headers.popall("Content-Encoding", None)
        return Outgoing(incoming.http.method, self._url(incoming), headers, body, pooled)

    def _headers(self, incoming: Incoming) -> CIMultiDict[str]:
        given = incoming.http.headers
        if not self.foreign and not self.api_key:
            return forwarding.upstream_headers(given, self.url)
        kept = CIMultiDict(item for item in given.items() if self._may_have(*item))
        headers = forwarding.upstream_headers(kept, self.url)
        if self.api_key:
            # On a path of no dialect, such as a token count, the client shows where a key goes.
            shown = next((name for name in _KEY_HEADERS if name in given), None)
            name = incoming.dialect.key_header if incoming.dialect.paths else shown
            headers[name or "Authorization"] = self.api_key if name else f"Bearer {self.api_key}"
        return headers

    def _may_have(self, name: str, value: str) -> bool:
        name = name.lower()
        if not self.foreign:
            return name not in ("authorization", "api-key", *_KEY_HEADERS)
        # Two proxies that are each other's fallback must still find the loop.
        return name in _FOR_ANY_ORIGIN or (name == "via" and forwarding.VIA_PREFIX in value)

    def _url(self, incoming: Incoming) -> URL:
        path, query = incoming.http.rel_url.raw_path, incoming.http.rel_url.raw_query_string
        if self.model:
            path = _MODEL_IN_PATH.sub(quote(self.model.removeprefix("models/"), safe=""), path)
        if self.foreign or self.api_key:
            query = "&".join(pair for pair in query.split("&") if not _is_key(pair))
        return forwarding.join(self.url, path, query)


def _encoded(document: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(document)  # far quicker on a huge body
    except UnicodeEncodeError:
        return encode(document)


def _is_key(pair: str) -> bool:
    return _KEY_PARAMETERS.fullmatch(unquote_plus(pair.partition("=")[0])) is not None


def targets_of(settings: Settings) -> list[Target]:
    targets = [Target(settings.upstream)]
    for url, api_key, model in settings.fallbacks or ():
        targets.append(Target(url, not same_origin(url, settings.upstream), api_key, model))
    exposed = not is_loopback(settings.host) and settings.token is None
    if exposed and any(target.stores_a_key for target in targets):
        raise SettingsError(
            f"token: whoever reaches {settings.host} could spend the keys that the proxy stores: "
            "set token, or listen on 127.0.0.1"
        )
    return targets
