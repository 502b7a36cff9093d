"""The proxy's own routes."""

import secrets
from collections.abc import Callable
from importlib.resources import files
from typing import Final

import msgspec
from aiohttp import web

from stallproxy import __version__
from stallproxy.config.upstreams import Config
from stallproxy.server.guards import RejectedError, check_host, check_token
from stallproxy.server.status import describe_upstream
from stallproxy.trail import metrics
from stallproxy.trail.history import History
from stallproxy.trail.record import OpenRequest

PREFIX: Final = "/_stallproxy/"
_MAX_STREAMS: Final = 200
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
    """Answers everything under `/_stallproxy/`."""

    def __init__(
        self,
        config: Config,
        history: History,
        metrics: metrics.Metrics,
        streams: Callable[[], list[OpenRequest]],
    ) -> None:
        self._settings, self._history = config.settings, history
        self._upstreams = [describe_upstream(each) for each in config.upstreams.values()]
        self._metrics, self._streams = metrics, streams

    async def answer(self, http: web.BaseRequest) -> web.Response:
        try:
            response = await self._route(http)
        except RejectedError as error:
            response = _json({"error": {"message": str(error)}}, error.status)
            if error.status == 401:
                # Basic would make the browser open a dialog for each of the page's polls.
                scheme = "X-Stallproxy-Token" if http.path.endswith("page.json") else "Basic"
                response.headers["WWW-Authenticate"] = (
                    f'{scheme} realm="stallproxy", charset="UTF-8"'
                )
        response.headers.update(_HEADERS | {"X-Stallproxy-Request-Id": secrets.token_hex(8)})
        return response

    async def _route(self, http: web.BaseRequest) -> web.Response:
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
            return _json(await self._page())
        if name in _PAGE:
            file, media_type = _PAGE[name]
            text = files("stallproxy.trail").joinpath("page", file).read_text("utf-8")
            return web.Response(text=text, content_type=media_type)
        if name == PREFIX.rstrip("/"):
            return web.Response(status=308, headers={"Location": PREFIX})
        routes = ", ".join(PREFIX + each for each in ("", "health", "metrics", "streams"))
        raise RejectedError(404, "not_found", f"no such route: there are {routes}")

    async def _page(self) -> dict[str, object]:
        problems, count = await self._history.problems()
        streams = self._streams()
        return {
            "version": __version__,
            "upstreams": self._upstreams,
            "began": self._history.began,
            "outcomes": self._history.outcomes,
            "streams": streams[:_MAX_STREAMS],
            "stream_count": len(streams),
            "faults": problems,
            "fault_count": count,
        }


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )
