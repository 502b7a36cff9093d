"""Hints in the log about `X-Stallproxy-*` headers that do not do what their sender thinks."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Final

import structlog
from multidict import MultiMapping

from stallproxy.config.settings import Settings
from stallproxy.config.units import OFF, format_duration, parse_duration
from stallproxy.trail.record import clip
from stallproxy.upstream.forwarding import OWN_HEADER_PREFIX

_log: Final = structlog.get_logger()
_ABOUT_RETRIES: Final = ("attempts", "hold", "race_after")


def hint_at_headers(
    headers: MultiMapping[str], settings: Settings, overrides: Collection[str]
) -> None:
    """Call it once the values have been checked, with the settings that they would override."""
    for name in headers:
        if not name.lower().startswith(OWN_HEADER_PREFIX):
            continue
        known = {_header_for(each): each for each in (*overrides, "race_after", "token")}
        setting = known.get(name.title())
        if setting is None:
            what = f"the header {clip(name)} is unknown, and is ignored"
            _log.warning("hint", what=what, advice=_nearest(name.title(), known))
        elif why := _why_idle(setting, headers[name].strip(), settings):
            _log.warning("hint", what=f"the header {name.title()} has no effect", advice=why)


def _header_for(setting: str) -> str:
    return (OWN_HEADER_PREFIX + setting.replace("_", "-")).title()


def _nearest(name: str, known: Collection[str]) -> str:
    # The prefix that they all share would make any two names look alike.
    ends = {each[len(OWN_HEADER_PREFIX) :]: each for each in known}
    if near := get_close_matches(name[len(OWN_HEADER_PREFIX) :][:50], ends, n=1):
        return f"Did you mean {ends[near[0]]}?"
    return f"The proxy reads {', '.join(known)}"


def _why_idle(setting: str, value: str, settings: Settings) -> str | None:
    if not value:
        return "It is empty"
    if setting == "token" and settings.token is None:
        return "This proxy has no token, so it lets anyone in"
    if setting in _ABOUT_RETRIES and settings.observe:
        return "Nothing is held, retried or raced under observe"
    if setting == "attempts" and int(value) > settings.attempts:
        return f"It can only lower the setting attempts, which is {settings.attempts}"
    if setting == "race_after":
        return _why_not_raced(parse_duration(value), settings)
    return None


def _why_not_raced(asked: float, settings: Settings) -> str | None:
    if asked == OFF:
        return None  # the sender wants no backup, and gets none
    if settings.race_after == OFF:
        return "Racing is off, and only the setting race_after can switch it on"
    if settings.attempts == 1:
        return "Nothing is raced while the setting attempts is 1"
    if settings.race_after != "auto" and asked < settings.race_after:
        delay = format_duration(settings.race_after)
        return f"It can only lengthen the setting race_after, which is {delay}"
    return None
