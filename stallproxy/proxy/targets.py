"""Where an attempt can go, and the request as that place gets it. No I/O."""

from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from stallproxy.dialects.payload import encode
from stallproxy.proxy import forwarding
from stallproxy.proxy.call import Outgoing
from stallproxy.proxy.incoming import Incoming
from stallproxy.settings import Settings
from stallproxy.watch.health import Health


@dataclass(slots=True)
class Target:
    url: URL
    name: str
    """The URL as it may be shown."""
    health: Health = field(default_factory=Health)

    def outgoing(
        self, incoming: Incoming, via: str, *, pooled: bool, document: dict[str, Any] | None
    ) -> Outgoing:
        """`document` takes the place of the client's body."""
        http, body = incoming.http, incoming.body
        headers = forwarding.upstream_headers(http.headers, self.url)
        headers.add("Via", via)
        if incoming.request.wants_stream:
            headers["Accept-Encoding"] = "identity"
        url = forwarding.join(self.url, http.rel_url.raw_path, http.rel_url.raw_query_string)
        if document is not None:
            body = encode(document)
            headers.popall("Content-Encoding", None)
        return Outgoing(http.method, url, headers, body, pooled)


def targets_of(settings: Settings) -> list[Target]:
    return [Target(settings.upstream, forwarding.public(settings.upstream))]
