"""Which upstream a path leads to, and which settings a request gets there. No I/O.

Every pair of an upstream and a model's section is validated at start-up, so a request only
looks its settings up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Final, Self

from yarl import URL

from stallproxy.config.settings import Settings
from stallproxy.config.units import OFF, format_duration

UNNAMED: Final = ""
"""The key of the top-level `upstream`, which takes every path that no named one does."""


@dataclass(frozen=True)
class Upstream:
    """One upstream, served under its name, with its settings."""

    name: str
    url: URL
    settings: Settings
    by_model: Mapping[str, Settings] = field(default_factory=dict)
    """Keyed by glob, in the file's order."""

    @property
    def prefix(self) -> str:
        return f"/{self.name}" if self.name else ""

    @property
    def race_delays(self) -> list[str]:
        """The values of `race_after` under which some of its requests are raced, as text."""
        every = (self.settings, *self.by_model.values())
        delays = [each.race_after for each in every if not each.observe and each.attempts > 1]
        shown = [
            each if each == "auto" else format_duration(each) for each in delays if each != OFF
        ]
        return list(dict.fromkeys(shown))

    def settings_for(self, model: str | None) -> Settings:
        if model is not None:
            for glob, settings in self.by_model.items():
                if fnmatchcase(model, glob):
                    return settings
        return self.settings


@dataclass(frozen=True)
class Config:
    """All that a proxy is told: the settings of the process, and its upstreams by name."""

    settings: Settings
    upstreams: Mapping[str, Upstream]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """For a proxy with no sections."""
        url = settings.upstream
        return cls(settings, {} if url is None else {UNNAMED: Upstream(UNNAMED, url, settings)})

    def upstream_for(self, raw_path: str) -> Upstream | None:
        first_segment = raw_path[1:].partition("/")[0]
        return self.upstreams.get(first_segment) or self.upstreams.get(UNNAMED)
