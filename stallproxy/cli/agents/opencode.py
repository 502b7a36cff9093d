"""opencode. A provider's `options.baseURL` beats the variables, and a login beats both."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from stallproxy.cli.agents.launch import Launch, dig, parse_json
from stallproxy.cli.agents.link import (
    OPENAI,
    VARIABLES,
    Link,
    by_variable,
    or_public_api,
    out_of_reach,
)

_INLINE: Final = "OPENCODE_CONFIG_CONTENT"
_BUILT_IN: Final = (OPENAI, "anthropic")
_FILES: Final = ("opencode.json", "opencode.jsonc")


def links(launch: Launch) -> list[Link]:
    data = launch.path("XDG_DATA_HOME", launch.home / ".local/share") / "opencode"
    logins = launch.json(data / "auth.json")
    subscribed = {name for name, login in logins.items() if dig(login, "type") == "oauth"}
    folder = launch.path("XDG_CONFIG_HOME", launch.home / ".config") / "opencode"
    users = _providers(launch, [folder / name for name in ("config.json", *_FILES)])
    others = _providers(launch, _other_files(launch))
    inline = launch.parse(parse_json, launch.environ.get(_INLINE, ""), _INLINE)
    others += [(_INLINE, *entry) for entry in _entries(inline)]
    # Another file may give the same provider another address and key, so only the user's counts.
    contested = subscribed | {name for _, name, _ in others}
    found = {name: _built_in(launch, name, name in subscribed) for name in _BUILT_IN}
    for name, (source, url) in {n: (s, url) for s, n, url in users + others if url}.items():
        if used := [provider for provider in _BUILT_IN if VARIABLES[provider] in url]:
            # The file reads the variable, so a public API there would get this provider's key.
            link = by_variable(launch, used[0])
            found[used[0]] = link if link.url else link.blocked(f"{source} uses {link.source}")
        elif name in contested or "{" in url:
            found[name] = out_of_reach(f"provider {name}", f"{source} sets its baseURL")
        else:
            found[name] = _configured(launch, inline, name, url, source)
    return list(found.values())


def _built_in(launch: Launch, provider: str, subscribed: bool) -> Link:
    link = by_variable(launch, provider)
    if link.url:
        return link
    if subscribed:
        return link.blocked("its subscription login chooses its own address")
    link = or_public_api(launch, link)
    if provider == OPENAI or link.obstacle:
        return link
    # opencode adds no version to this variable and Anthropic's SDKs add one. This suits both.
    return replace(link, url=f"{link.url}/v1", keeps_path=False)


def _other_files(launch: Launch) -> list[Path]:
    names = [*_FILES, *(f".opencode/{name}" for name in _FILES)]
    # Any argument may be the project's folder.
    projects = [launch.folder / word for word in ("", *launch.words, *launch.options("--dir"))]
    paths = [
        path
        for project in filter(os.path.isdir, projects)
        for path in replace(launch, folder=project.resolve()).nearby(*names)
    ]
    if chosen := launch.environ.get("OPENCODE_CONFIG"):
        paths.append(launch.folder / chosen)
    if chosen := launch.environ.get("OPENCODE_CONFIG_DIR"):
        paths += [launch.folder / chosen / name for name in _FILES]
    return paths


def _providers(launch: Launch, paths: list[Path]) -> list[tuple[str, str, str]]:
    """The source, name and base URL of each provider in these files."""
    return [(str(path), *entry) for path in paths for entry in _entries(launch.json(path))]


def _entries(config: dict[str, Any]) -> list[tuple[str, str]]:
    providers = config.get("provider")
    names = providers if isinstance(providers, dict) else ()
    return [(name, str(dig(providers, name, "options", "baseURL") or "")) for name in names]


def _configured(launch: Launch, inline: dict[str, Any], name: str, url: str, source: str) -> Link:
    def connect(address: str) -> None:
        inline.setdefault("provider", {})[name] = {"options": {"baseURL": address}}
        launch.environ[_INLINE] = json.dumps(inline)

    return Link(f"provider {name}", connect, url, source)
