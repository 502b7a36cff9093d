"""Gathering the settings from flags, variables and `.env`, and saying what is wrong with them."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Final

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from stallproxy.config.addresses import ENDPOINT, redact
from stallproxy.config.settings import PREFIX, Settings, SettingsError, reason
from stallproxy.config.units import format_duration

# What Kubernetes injects for a Service called stallproxy, and what `stallproxy run` sets.
_NOT_OURS: Final = re.compile(rf"{PREFIX}(PORT_.*|SERVICE_.*|URL)")
_NO_UPSTREAM: Final = (
    "upstream: not set: give the base URL that your client used before, as in "
    f"--upstream https://api.openai.com/v1, or set {PREFIX}UPSTREAM"
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = ()) -> None:
    note = f"Each is also a variable ({PREFIX}GAP_TIMEOUT) and a line in ./.env. A flag wins."
    group = parser.add_argument_group("settings", note)
    for name in names or Settings.model_fields:
        info = Settings.model_fields[name]
        default = f" (default: {info.default})" if isinstance(info.default, str) else ""
        option = group.add_argument(
            flag(name), metavar="VALUE", help=f"{info.description}{default}"
        )
        if info.annotation is bool:
            option.nargs, option.const, option.metavar = "?", "true", "BOOL"


@dataclass
class Given:
    """The values as text, each from the strongest source that sets it."""

    values: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, name: str, value: str, source: str) -> None:
        if value.strip():
            self.values[name], self.sources[name] = value.strip(), source

    def add_variables(self, variables: Mapping[str, str | None], place: str = "") -> None:
        ours = {}
        for key, value in variables.items():
            key = key.upper()
            injected = key == f"{PREFIX}PORT" and (value or "").startswith("tcp://")
            if key.startswith(PREFIX) and not injected and not _NOT_OURS.fullmatch(key):
                ours[key.lower()] = value or ""
                if key.removeprefix(PREFIX).lower() not in Settings.model_fields:
                    self.warnings.append(_unknown(key, place))
        source = EnvSettingsSource(Settings)
        source.env_vars = ours
        for name, value in source().items():
            self.add(name, value, f"{PREFIX}{name.upper()}{place}")

    def settings(self) -> Settings:
        base, mark, query = self.values.get("upstream", "").partition("?")
        if base.rstrip("/").endswith(ENDPOINT):
            self.values["upstream"] = base.rstrip("/").removesuffix(ENDPOINT) + mark + query
            self.warnings.append(f"upstream is a base URL, so its {ENDPOINT} was dropped")
        try:
            settings = Settings.model_validate(self.values)
        except ValidationError as error:
            problems = [self._problem(str(each["loc"][0]), reason(each)) for each in error.errors()]
            raise SettingsError("\n".join(problems + self.warnings)) from None
        if max(settings.first_timeout, settings.gap) > settings.progress_timeout:
            longest = format_duration(settings.progress_timeout)
            self.warnings.append(
                f"progress_timeout ends a silence after {longest}, "
                "before first_timeout or gap_timeout would: raise it too"
            )
        return settings

    def print_warnings(self) -> None:
        for warning in self.warnings:
            print(f"stallproxy: {warning}", file=sys.stderr)

    def only(self, name: str) -> Settings:
        """For a command that needs this one setting, and no upstream."""
        values = {"upstream": "http://unused.invalid"}
        values |= {name: self.values[name]} if name in self.values else {}
        return Given(values, self.sources).settings()

    def _problem(self, name: str, why: str) -> str:
        if name not in self.values:
            return _NO_UPSTREAM
        value = redact(self.values[name]) if name == "upstream" else self.values[name]
        shown = repr(value) if Settings.model_fields[name].repr else "the value"
        return f"{name}: {shown} (from {self.sources[name]}): {why}"


def gather(arguments: argparse.Namespace, environ: Mapping[str, str], dotenv: Path) -> Given:
    given = Given()
    given.add_variables(_read_dotenv(dotenv), f" in {dotenv}")
    given.add_variables(environ)
    for name in Settings.model_fields:
        given.add(name, getattr(arguments, name, None) or "", flag(name))
    return given


def _read_dotenv(path: Path) -> dict[str, str | None]:
    if path.is_dir() or not path.exists():  # some people call their virtualenv .env
        return {}
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}: make it readable, or remove it") from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    readable = []
    for line in parse_stream(io.StringIO(text, newline=None)):
        words = line.original.string
        if not line.error and not (line.key and line.value is None):
            readable.append(words)
        elif PREFIX in words.upper():
            number = line.original.line + words.removesuffix(words.lstrip()).count("\n")
            raise SettingsError(f"{path}, line {number}: write it as {PREFIX}NAME=value")
    _check_references(dotenv_values(stream=io.StringIO("".join(readable)), interpolate=False), path)
    return dotenv_values(stream=io.StringIO("".join(readable)))


def _check_references(written: Mapping[str, str | None], path: Path) -> None:
    """An unset ${NAME} would become empty, and so switch off a token without a word."""
    known = set(os.environ)
    for key, value in written.items():
        unset = set(re.findall(r"\$\{([^}:]*)\}", value or "")) - known
        if unset and key.upper().startswith(PREFIX):
            raise SettingsError(f"{key} in {path} uses ${{{min(unset)}}}, which is not set: set it")
        known.add(key)


def _unknown(key: str, place: str) -> str:
    name = key.removeprefix(PREFIX).lower()
    if name.endswith("key"):
        return f"{key}{place} is not a setting and is ignored: keys stay in the client"
    (nearest,) = get_close_matches(name, Settings.model_fields, n=1, cutoff=0)
    return f"{key}{place} is not a setting and is ignored: did you mean {PREFIX}{nearest.upper()}?"
