"""The proxy's own routes."""

import secrets
from collections.abc import Callable
from importlib.resources import files
from typing import Final

import msgspec
from aiohttp import web

from stallproxy import __version__
from stallproxy.config.settings import Settings
from stallproxy.server.guards import RejectedError, check_host, check_token
from stallproxy.trail import metrics
from stallproxy.trail.readers import Readers
from stallproxy.trail.record import OpenRequest

PREFIX: Final = "/_stallproxy/"
_PAGE: Final = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Stallproxy-Attempts": "0",
}


class Routes:
    def __init__(
        self,
        settings: Settings,
        readers: Readers,
        metrics: metrics.Metrics,
        streams: Callable[[], list[OpenRequest]],
    ) -> None:
        self._settings, self._readers = settings, readers
        self._metrics, self._streams = metrics, streams

    def answer(self, http: web.BaseRequest) -> web.Response:
        try:
            response = self._route(http)
        except RejectedError as error:
            response = _json({"error": {"message": str(error)}}, error.status)
            if error.status == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="stallproxy", charset="UTF-8"'
        response.headers.update(_HEADERS | {"X-Stallproxy-Request-Id": secrets.token_hex(8)})
        return response

    def _route(self, http: web.BaseRequest) -> web.Response:
        name = http.path.removeprefix(PREFIX)
        check_host(http.headers, self._settings)
        if name == "health":
            return _json({"status": "ok", "version": __version__})
        check_token(http.headers, self._settings, or_basic=True)
        if name == "metrics":
            return web.Response(
                body=self._metrics.text(), headers={"Content-Type": metrics.MEDIA_TYPE}
            )
        if name == "streams":
            return _json(self._streams())
        if name == "page.json":
            faults = list(self._readers.recent_faults)
            return _json({"version": __version__, "streams": self._streams(), "faults": faults})
        if name in _PAGE:
            file, media_type = _PAGE[name]
            text = files("stallproxy.trail").joinpath("page", file).read_text("utf-8")
            return web.Response(text=text, content_type=media_type)
        if name == PREFIX.rstrip("/"):
            return web.Response(status=308, headers={"Location": PREFIX})
        routes = ", ".join(PREFIX + each for each in ("", "health", "metrics", "streams"))
        raise RejectedError(404, "not_found", f"no such route: there are {routes}")


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )
