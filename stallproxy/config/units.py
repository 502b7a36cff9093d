"""Durations and sizes as people write them."""

import math
import re
from typing import Final, Literal

OFF: Final = math.inf
"""A clock that is switched off. Infinity, so that deadlines need no special case."""

_SECONDS: Final = {
    name: seconds
    for seconds, names in (
        (0.001, "ms msec msecs millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
    )
    for name in names.split()
}
_BYTES: Final = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES.update(kib=2**10, mib=2**20, gib=2**30)
_NUMBER: Final = r"[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+"
_TERM: Final = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_TERMS: Final = re.compile(rf"(?:{_TERM.pattern})+")


def parse_duration(text: str) -> float:
    """Seconds from `90s`, `1h30m` or `2 min`; OFF from `0` or `off`."""
    text = text.strip().lower()
    if text == "off":
        return OFF
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return OFF
        raise ValueError(f"a duration needs a unit: did you mean {_likely_duration(text)}?")
    terms = _TERM.findall(text) if _TERMS.fullmatch(text) else []
    if not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError("write a duration such as 500ms, 90s, 1.5m or 1h30m, or off")
    return sum(float(number) * _SECONDS[unit] for number, unit in terms) or OFF


def parse_duration_or_auto(text: str) -> float | Literal["auto"]:
    if text.strip().lower() == "auto":
        return "auto"
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ValueError(f"it takes auto or a duration: {error}") from None


def _likely_duration(number: str) -> str:
    if float(number) < 1000:
        return f"{number}s"
    return f"{number}ms ({format_duration(float(number) / 1000)})"


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def format_duration(seconds: float) -> str:
    """The shortest exact spelling in one unit."""
    if seconds == OFF:
        return "off"
    total = millis(seconds)
    for unit in "dhms":
        whole, rest = divmod(total, millis(_SECONDS[unit]))
        if whole and not rest:
            return f"{whole}{unit}"
    return f"{total}ms" if total < 1000 else f"{total / 1000:g}s"


def parse_size(text: str) -> int:
    """Bytes from `64MiB` or `1.5 GB`."""
    match = _TERM.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES or float(match[1]) * _BYTES[match[2]] < 1:
        raise ValueError("write a size with its unit, such as 512KiB, 64MiB or 1GB")
    return round(float(match[1]) * _BYTES[match[2]])


def format_size(size: int) -> str:
    for unit in ("GiB", "MiB", "KiB", "GB", "MB", "kB"):
        whole, rest = divmod(size, _BYTES[unit.lower()])
        if whole and not rest:
            return f"{whole}{unit}"
    return f"{size}B"
