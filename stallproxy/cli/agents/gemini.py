"""Gemini CLI. An API key and a Google login use different services, with a variable for each."""

from typing import Any, Final

from stallproxy.cli.agents.launch import Launch, dig, is_on
from stallproxy.cli.agents.link import Link, by_variable, or_public_api

_GOOGLE_LOGINS: Final = ("oauth-personal", "compute-default-credentials")
SANDBOXED: Final = "its sandbox may not reach this machine's loopback"


def links(launch: Launch) -> list[Link]:
    home = launch.path("GEMINI_CLI_HOME", launch.home) / ".gemini"
    system = launch.system_folder("gemini-cli", "gemini-cli") / "settings.json"
    paths = [
        launch.path("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system),
        launch.folder / ".gemini/settings.json",
        home / "settings.json",
    ]
    settings = [launch.json(path) for path in paths]
    logins = (dig(each, "security", "auth", "selectedType") for each in settings)
    login = next(filter(None, logins), None)
    if login in _GOOGLE_LOGINS or (not login and launch.is_on("GOOGLE_GENAI_USE_GCA")):
        link = by_variable(launch, "code-assist", "CODE_ASSIST_ENDPOINT")
    else:
        link = by_variable(launch, "gemini")
    if is_sandboxed(launch, "GEMINI_SANDBOX", settings):
        return [link.blocked(SANDBOXED)]
    if link.url or link.provider == "code-assist" or login == "gemini-api-key":
        dotenvs = (".gemini/.env", str(home / ".env"), str(home.parent / ".env"))
        return [or_public_api(launch, link, *dotenvs)]
    if login:
        return [link.blocked(f"its login is {login}")]
    # With no login chosen, a base URL makes the agent choose one that it then refuses.
    return [link.blocked("no login is chosen: start gemini once, and choose one")]


def is_sandboxed(launch: Launch, variable: str, settings: list[dict[str, Any]]) -> bool:
    if launch.environ.get(variable):
        return launch.is_on(variable)
    chosen = [dig(each, "tools", "sandbox") for each in settings]
    chosen = [each.get("enabled", True) if isinstance(each, dict) else each for each in chosen]
    return bool({"-s", "--sandbox", "--sandbox=true"} & {*launch.words}) or any(map(is_on, chosen))
