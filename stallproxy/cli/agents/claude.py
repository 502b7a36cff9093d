"""Claude Code. A claude.ai login goes to `ANTHROPIC_BASE_URL`, just as an API key does."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from stallproxy.cli.agents.launch import Launch, dig, is_on, parse_json
from stallproxy.cli.agents.link import VARIABLES, Link, by_variable, or_public_api

_VARIABLE: Final = VARIABLES["anthropic"]
# With any of these, the agent does not call the base URL, or calls it in a way that we cannot.
_OTHER_ROUTES: Final = (
    *(f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE")),
    *(f"CLAUDE_CODE_USE_ANTHROPIC_{cloud}" for cloud in ("AWS", "GOOGLE_CLOUD")),
    *("CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_CLIENT_CERT", "ANTHROPIC_UNIX_SOCKET"),
)
_NETWORK: Final = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NODE_EXTRA_CA_CERTS")
_POLICIES: Final = ("forceLoginGatewayUrl", "allowedProviders")


def links(launch: Launch) -> list[Link]:
    own = launch.path("CLAUDE_CONFIG_DIR", launch.home / ".claude")
    users = own / "settings.json"
    settings = _settings(launch, own)
    naming = [source for source, each in settings.items() if dig(each, "env", _VARIABLE)]
    link = by_variable(launch, "anthropic")
    if naming and not launch.options("--settings"):
        link = _by_flag(launch, link)
    if obstacle := _other_route(launch, settings):
        return [link.blocked(obstacle)]
    if naming == [str(users)] and not _may_have_unseen_settings(launch):
        url = str(settings[str(users)]["env"][_VARIABLE])
        return [replace(link, url=url, source=str(users), is_variable_set=False)]
    if naming:
        # The agent follows a project's file only once it is trusted, which we cannot tell.
        return [link.blocked(f"{naming[-1]} sets {_VARIABLE}")]
    if link.url:
        return [link]
    if obstacle := _other_login(launch, own):
        return [link.blocked(obstacle)]
    return [_with_tool_search(launch, or_public_api(launch, link))]


def _settings(launch: Launch, own: Path) -> dict[str, dict[str, Any]]:
    """Every source of settings, by name."""
    managed = launch.system_folder("claude-code", "ClaudeCode", "Program Files")
    paths = [
        launch.path("CLAUDE_CONFIG_DIR", launch.home) / ".claude.json",
        own / "settings.json",
        *launch.nearby(".claude/settings.json", ".claude/settings.local.json"),
        managed / "managed-settings.json",
        *managed.glob("managed-settings.d/*.json"),
    ]
    if own != launch.home / ".claude" and launch.folder != launch.home:
        paths = [path for path in paths if path.parent != launch.home / ".claude"]
    settings = {str(path): launch.json(path) for path in paths}
    for value in launch.options("--settings"):
        text = value if value.lstrip().startswith("{") else launch.text(launch.folder / value)
        settings["--settings"] = launch.parse(parse_json, text, "--settings")
    return settings


def _may_have_unseen_settings(launch: Launch) -> bool:
    # A linked worktree has a file for its .git, and may use its main checkout's local settings.
    in_worktree = any(map(os.path.isfile, launch.nearby(".git")))
    return in_worktree or bool(launch.options("--settings", "--setting-sources"))


def _other_route(launch: Launch, settings: dict[str, dict[str, Any]]) -> str:
    for name in _OTHER_ROUTES:
        if launch.is_on(name):
            return f"{name} is set"
    for source, each in settings.items():
        found = [name for name in (*_OTHER_ROUTES, *_NETWORK) if is_on(dig(each, "env", name))]
        if found := found or [name for name in _POLICIES if name in each]:
            return f"{source} sets {found[0]}"
    return ""


def _other_login(launch: Launch, own: Path) -> str:
    if launch.json(own / "remote-settings.json"):
        return "its organisation manages its settings, which another base URL would switch off"
    usual = launch.path("XDG_CONFIG_HOME", launch.home / ".config") / "anthropic"
    if "APPDATA" in launch.environ:
        usual = Path(launch.environ["APPDATA"]) / "Anthropic"
    for profile in launch.path("ANTHROPIC_CONFIG_DIR", usual).glob("configs/*.json"):
        if launch.json(profile).get("base_url"):
            return f"{profile} names an address of its own"
    return ""


def _by_flag(launch: Launch, link: Link) -> Link:
    """The `env` of a settings file beats the real environment, and `--settings` beats the file."""

    def connect(address: str) -> None:
        link.connect(address)
        launch.argv[1:1] = ["--settings", json.dumps({"env": {_VARIABLE: address}})]

    return replace(link, connect=connect)


def _with_tool_search(launch: Launch, link: Link) -> Link:
    """The agent switches tool search off for any host but Anthropic's, which is where we lead."""

    def connect(address: str) -> None:
        link.connect(address)
        launch.environ.setdefault("ENABLE_TOOL_SEARCH", "true")

    return replace(link, connect=connect)
