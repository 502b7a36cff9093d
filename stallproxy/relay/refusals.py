"""Reading an upstream's own error: is it worth another try, and how soon?"""

import math
import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Final

from stallproxy.dialects.base import error_message
from stallproxy.dialects.payload import as_text, decode_object, dig
from stallproxy.dialects.shape import Head
from stallproxy.relay.endings import Ending, Fault

_DECLINED: Final = (401, 403, 404)
_PASSING_NAMES: Final = re.compile(
    r"overloaded|rate_?limit|too_many_requests|server_error|api_error|internal|unavailable|timeout"
    r"|resource_exhausted|deadline_exceeded|slow_down",
    re.IGNORECASE,
)
_PASSING_WORDS: Final = re.compile(
    r"overloaded|rate.limit|too many requests|unavailable|server (is )?busy|internal server error",
    re.IGNORECASE,
)
_LASTING_NAMES: Final = re.compile(r"insufficient_quota|invalid_|context_length", re.IGNORECASE)


def carried_error(error: object) -> Ending:
    """An error inside a stream, with the status that it would have had outside one."""
    what = "the upstream's stream carried an error"
    return Ending(
        fault=Fault.UPSTREAM_ERROR,
        status=_status_of(error),
        what=what,
        quote=as_text(error) or error_message(error),
        relayable=True,
    )


def http_error(head: Head, body: bytes, *, from_fallback: bool) -> Ending:
    if from_fallback and head.status in _DECLINED:
        return Ending(
            fault=Fault.UPSTREAM_ERROR,
            what=f"a fallback answered HTTP {head.status}, and is skipped",
            advice="Check its url, api_key and model in fallbacks",
            sent=False,
            declined=True,
            retry_after=math.inf,
        )
    plain = " ".join(body.decode(errors="replace").split())
    return Ending(
        fault=Fault.UPSTREAM_ERROR,
        status=head.status,
        what=f"the upstream answered HTTP {head.status}",
        quote=error_message(decode_object(body)) or plain[:300] or None,
        relayable=True,
        http_error=True,
        retry_after=_retry_after(head),
    )


def retry_advice(ending: Ending, attempts: int) -> dict[str, str]:
    """The headers by which an HTTP error of the proxy's own steers the SDK's retries."""
    if ending.status == 504 and attempts > 1:
        return {"x-should-retry": "false"}  # or the SDK would triple a long wait
    asked = 0 < ending.retry_after < math.inf
    return {"Retry-After": str(math.ceil(ending.retry_after))} if asked else {}


def _status_of(error: object) -> int:
    labels = [str(dig(error, key) or "") for key in ("code", "status", "status_code", "type")]
    if any(map(_LASTING_NAMES.search, labels)):
        return 400
    if number := next((label for label in labels if re.fullmatch(r"[45]\d\d", label)), None):
        return int(number)
    words = as_text(error) or error_message(error) or ""
    passing = any(map(_PASSING_NAMES.search, labels)) or _PASSING_WORDS.search(words)
    return 503 if passing else 400


def _retry_after(head: Head) -> float:
    headers = head.headers
    if headers.get("x-should-retry") == "false":
        return math.inf
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - head.wall_time
    return 0.0
