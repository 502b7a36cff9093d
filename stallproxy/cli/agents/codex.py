"""Codex. It ignores `OPENAI_BASE_URL`, and its login decides its default address."""

import json
import tomllib
from base64 import urlsafe_b64decode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from stallproxy.cli.agents.launch import Launch, dig
from stallproxy.cli.agents.link import OPENAI, PUBLIC_APIS, Link

_CHATGPT: Final = "https://chatgpt.com/backend-api/codex"
# A workspace can move its members to another region or gateway, and says so only when asked.
_PERSONAL_PLANS: Final = ("free", "go", "plus", "pro", "prolite")
_OVERRIDE: Final = ("-c", "--config")


def links(launch: Launch) -> list[Link]:
    home = launch.path("CODEX_HOME", launch.home / ".codex")
    config = _config(launch, home)
    provider = config.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    link = Link("codex", lambda address: _override(launch, key, address), source=key)
    if launch.options("--oss", "--local-provider", "--remote"):
        return [link.blocked("its arguments choose another server")]
    if f"model_providers.{provider}.aws" in config:
        return [link.blocked("it signs its requests for AWS")]
    if url := config.get(key):
        return [replace(link, url=str(url))]
    if provider != "openai":
        return [link.blocked(f"its provider {provider} has no base_url")]
    if "chatgpt_base_url" in config:
        return [link.blocked("it has a chatgpt_base_url of its own")]
    return [_by_login(launch, link, home, config)]


def _config(launch: Launch, home: Path) -> dict[str, Any]:
    """The layers merged, under dotted keys. Codex lets no project's file choose an address."""
    system = launch.root / "etc/codex"
    config = _flat(launch.toml(system / "config.toml"))
    if not launch.options("--ignore-user-config"):
        config |= _flat(launch.toml(home / "config.toml"))
    overrides: dict[str, Any] = {}
    for key, _, text in (each.partition("=") for each in launch.options(*_OVERRIDE)):
        value = text.strip().strip("\"'")
        with suppress(ValueError):  # Codex takes what is not TOML for a string.
            value = tomllib.loads(f"value = {text}")["value"]
        overrides |= _flat({key.strip(): value})
    if profile := [(config | overrides).get("profile"), *launch.options("--profile", "-p")][-1]:
        prefix = f"profiles.{profile}."
        config |= {key.removeprefix(prefix): config[key] for key in config if prefix in key}
        config |= _flat(launch.toml(home / f"{profile}.config.toml"))
    return config | overrides | _flat(launch.toml(system / "managed_config.toml"))


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in table.items():
        flat[prefix + key] = value
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
    return flat


def _by_login(launch: Launch, link: Link, home: Path, config: dict[str, Any]) -> Link:
    with_key = replace(link, url=PUBLIC_APIS[OPENAI], source="run")
    # Only `codex exec` reads this variable.
    if launch.environ.get("CODEX_API_KEY") and _subcommand(launch) in ("exec", "e"):
        return with_key
    in_file = config.get("cli_auth_credentials_store", "file") == "file"
    login = launch.json(home / "auth.json") if in_file else {}
    mode = login.get("auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else "chatgpt")
    if not login or launch.environ.get("CODEX_ACCESS_TOKEN") or mode not in ("apikey", "chatgpt"):
        return link.blocked(f"its login decides its address, and is not in {home / 'auth.json'}")
    if mode == "apikey":
        return with_key
    if launch.environ.get("CODEX_API_KEY"):
        return link.blocked("it has both CODEX_API_KEY and a ChatGPT login")
    if _plan(login) not in _PERSONAL_PLANS:
        return link.blocked("its ChatGPT workspace may have an address of its own")
    return replace(with_key, url=_CHATGPT)


def _subcommand(launch: Launch) -> str:
    """The first word that is neither an option nor, possibly, an option's value."""
    for before, word in zip(["", *launch.words], launch.words, strict=False):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            return word
    return ""


def _plan(login: dict[str, Any]) -> object:
    token = str(dig(login, "tokens", "id_token"))
    try:
        claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
    except (ValueError, IndexError):
        return None
    return dig(claims, "https://api.openai.com/auth", "chatgpt_plan_type")


def _override(launch: Launch, key: str, address: str) -> None:
    """Ours goes after the user's last, since a subcommand's overrides replace earlier ones."""
    position = 1
    for index, word in enumerate(launch.words, 1):
        if word.startswith(("-c", "--config=")) or word == "--config":
            position = index + (2 if word in _OVERRIDE else 1)
    launch.argv[position:position] = ["-c", f"{key}={address}"]
