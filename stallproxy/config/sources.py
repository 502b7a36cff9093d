"""Gathering the settings from flags, variables and files, and saying what is wrong with them."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from stallproxy.config.addresses import ENDPOINT, redact
from stallproxy.config.file import ConfigFile, Section, read_config
from stallproxy.config.settings import (
    PREFIX,
    PROFILES,
    TRAITS,
    Settings,
    SettingsError,
    is_harmless,
    names_in,
    reason,
)
from stallproxy.config.traits import Group, Scope
from stallproxy.config.units import format_duration
from stallproxy.config.upstreams import UNNAMED, Config, Upstream

# What Kubernetes injects for a Service called stallproxy, and what `stallproxy run` sets.
_NOT_OURS: Final = re.compile(rf"{PREFIX}(PORT_.*|SERVICE_.*|URL)")
_NO_UPSTREAM: Final = (
    "upstream: not set: give the base URL that your client used before, as in "
    f"--upstream https://api.openai.com/v1, or set {PREFIX}UPSTREAM, "
    "or name upstreams in stallproxy.toml"
)
OF_ONE_UPSTREAM: Final = names_in(Scope.UPSTREAM)
"""What a named upstream does not inherit."""
_ALSO: Final = (
    f"Each setting is also a variable ({PREFIX}GAP_TIMEOUT), a line in ./.env\n"
    "and a key in stallproxy.toml. A flag wins."
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_flags(
    parser: argparse.ArgumentParser, names: Sequence[str] = (), *, hide_rest: bool = False
) -> None:
    """Add a flag for each of these settings, or for all that `serve` has.

    With `hide_rest`, the flags of all other settings are accepted too, but are not listed.
    """
    groups = {"settings": names} if names else _groups_of_serve()
    note: str | None = _ALSO
    for title, members in groups.items():
        group = parser.add_argument_group(title, note)
        note = None
        for name in members:
            group.add_argument(flag(name), help=_help(name), **_form(name))
    if hide_rest:
        for name in TRAITS:
            if name not in names:
                parser.add_argument(flag(name), help=argparse.SUPPRESS, **_form(name))


def _groups_of_serve() -> dict[str, Sequence[str]]:
    return {
        group: [name for name, traits in TRAITS.items() if traits.group is group]
        for group in Group
        if group is not Group.RUN
    }


def _help(name: str) -> str | None:
    info = Settings.model_fields[name]
    if info.default is None:
        return info.description
    return f"{info.description} (default: {info.default})"


def _form(name: str) -> dict[str, Any]:
    if Settings.model_fields[name].annotation is bool:
        return {"nargs": "?", "const": "true", "metavar": "BOOL"}
    if name == "watch":
        return {"action": _Gathering, "metavar": "HOSTS"}
    return {"metavar": "VALUE"}


class _Gathering(argparse.Action):
    """A flag that adds to its list each time that it is given."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{values}" if earlier else values)


@dataclass
class Given:
    """The values as text, each from the strongest source that sets it, and the sections."""

    values: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    file: ConfigFile = field(default_factory=lambda: ConfigFile(Section("")))
    dotenv: dict[str, str] = field(default_factory=dict)
    """What `.env` says, before any ${NAME} is expanded, by the source's name."""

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

    def is_from_file(self, name: str) -> bool:
        return name in self.values and self.sources[name] == self.file.top.source

    def distrust_dotenv(self) -> None:
        """For `run`, whose working folder may be a stranger's repository.

        Dropping such a line in silence would send the requests of somebody who wrote it in good
        faith to another place than they meant.
        """
        problems = [
            f"{self.sources[name]}: run takes no address, file, key or retention from a folder "
            f"that may be somebody else's: pass {flag(name)}, export the variable or use "
            "stallproxy.toml in place of this line"
            for name, value in self.values.items()
            if self.sources[name] in self.dotenv and not is_harmless(name, value)
        ]
        if problems:
            raise SettingsError("\n".join(problems))

    def without(self, *names: str) -> "Given":
        """A copy, which adds its warnings to the same list."""
        values = {name: value for name, value in self.values.items() if name not in names}
        return replace(self, values=values, sources=dict(self.sources))

    def within(self, section: Section) -> "Given":
        """A copy in which the section's values, and then its profile, beat these."""
        inner = self.without(*PROFILES.get(section.values.get("profile", "").lower(), {}))
        for name, value in section.values.items():
            inner.add(name, value, section.source)
        return inner

    def for_upstream(self, section: Section) -> "Given":
        return self.without(*OF_ONE_UPSTREAM).within(section)

    def config(self, more: Mapping[str, "Given"] | None = None) -> Config:
        """Validate everything. `more` adds upstreams by name, and may be empty to need none."""
        settings = self.settings()
        by_name = {UNNAMED: self} if settings.upstream else {}
        by_name |= {name: self.for_upstream(each) for name, each in self.file.upstreams.items()}
        if not by_name and more is None:
            raise SettingsError("\n".join([_NO_UPSTREAM, *self.warnings]))
        by_name |= more or {}
        if UNNAMED not in by_name and (settings.fallbacks or settings.resume != "off"):
            self._warn("fallbacks and resume belong to upstream, which is not set: they are unused")
        return Config(settings, {name: each.as_upstream(name) for name, each in by_name.items()})

    def as_upstream(self, name: str) -> Upstream:
        settings = self.settings()
        assert settings.upstream is not None
        by_model = {glob: self.within(each).settings() for glob, each in self.file.models.items()}
        return Upstream(name, settings.upstream, settings, by_model)

    def settings(self) -> Settings:
        base, mark, query = self.values.get("upstream", "").partition("?")
        if base.rstrip("/").endswith(ENDPOINT):
            self.values["upstream"] = base.rstrip("/").removesuffix(ENDPOINT) + mark + query
            source = self.sources["upstream"]
            self._warn(f"upstream (from {source}) is a base URL, so its {ENDPOINT} was dropped")
        try:
            settings = Settings.model_validate(self.values)
        except ValidationError as error:
            problems = [self._problem(str(each["loc"][0]), reason(each)) for each in error.errors()]
            raise SettingsError("\n".join(problems + self.warnings)) from None
        if max(settings.first_timeout, settings.gap) > settings.progress_timeout:
            longest = format_duration(settings.progress_timeout)
            longer = "first_timeout" if settings.first_timeout >= settings.gap else "gap_timeout"
            self._warn(
                f"progress_timeout ends a silence after {longest}, before {longer} "
                f"(from {self.sources.get(longer, 'the profile')}) would: raise it too"
            )
        return settings

    def print_warnings(self) -> None:
        for warning in self.warnings:
            print(f"stallproxy: {warning}", file=sys.stderr)

    def only(self, name: str) -> Settings:
        """For a command that needs this one setting."""
        return self.without(*self.values.keys() - {name}).settings()

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _problem(self, name: str, why: str) -> str:
        source = self.sources[name]
        # What a ${NAME} stands for may be a secret, so the value is shown as it was written.
        written = self.dotenv.get(source, self.values[name])
        if "${" in written:
            why = why.replace(self.values[name], written)
        value = redact(written) if name == "upstream" or "://" in written else written
        shown = repr(value) if Settings.model_fields[name].repr else "the value"
        key = "url" if name == "upstream" and source.startswith("[upstreams.") else name
        return f"{key}: {shown} (from {source}): {why}"


def gather(arguments: argparse.Namespace, environ: Mapping[str, str], dotenv: Path) -> Given:
    given = Given()
    text = _read_dotenv(dotenv)
    written = dotenv_values(stream=io.StringIO(text), interpolate=False)
    _check_references(written, dotenv)
    given.dotenv = {f"{key.upper()} in {dotenv}": value or "" for key, value in written.items()}
    given.add_variables(dotenv_values(stream=io.StringIO(text)), f" in {dotenv}")
    if given.values.pop("config", None):
        # A repository that the user only works in must not choose where the keys go.
        given.warnings.append(f"{PREFIX}CONFIG in {dotenv} is ignored: export it, or pass --config")
    given.add_variables(environ)
    for name in Settings.model_fields:
        given.add(name, getattr(arguments, name, None) or "", flag(name))
    given.file = read_config(given.values.get("config"))
    for name, value in given.file.top.values.items():
        if name not in given.values:
            given.add(name, value, given.file.top.source)
    return given


def _read_dotenv(path: Path) -> str:
    if path.is_dir() or not path.exists():  # some people call their virtualenv .env
        return ""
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
    return "".join(readable)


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
