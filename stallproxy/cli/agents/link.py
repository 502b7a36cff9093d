"""How a command reaches one provider through the proxy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from stallproxy.cli.agents.launch import Launch

OPENAI: Final = "openai"
VARIABLES: Final = {
    OPENAI: "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
}
PUBLIC_APIS: Final = {
    OPENAI: "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "code-assist": "https://cloudcode-pa.googleapis.com",
}
# Libraries read these only while the variable above is unset, so setting it would hide them.
_WEAKER_VARIABLES: Final = {OPENAI: ("OPENAI_API_BASE",)}


@dataclass(frozen=True)
class Link:
    provider: str
    connect: Callable[[str], None]
    """Gives the launch the proxy's address for this provider."""
    url: str = ""
    """Where the requests would go without the proxy."""
    source: str = "run"
    obstacle: str = ""
    """Why `run` leaves this provider alone, unless `--upstream` says otherwise."""
    is_variable_set: bool = False
    """The address is the present value of the variable that `connect` replaces."""
    keeps_path: bool = True
    """The proxy's address ends in the same path as `url`, so that no request's path changes."""

    def blocked(self, obstacle: str) -> "Link":
        return replace(self, obstacle=obstacle)


def by_variable(launch: Launch, provider: str, variable: str = "") -> Link:
    """A link to the variable's present value. Its `url` is empty if the variable is unset."""
    name = variable or VARIABLES[provider]
    url = launch.environ.get(name, "").strip()

    def connect(address: str) -> None:
        launch.environ[name] = address

    return Link(provider, connect, url, name, is_variable_set=bool(url))


def or_public_api(launch: Launch, link: Link, *dotenvs: str) -> Link:
    """Fill in an unset variable with the provider's public API, if nothing names another.

    The agent's tools inherit the variable. So a `.env` file counts even if only they read it.
    """
    if link.url:
        return link
    variables = {link.source, *_WEAKER_VARIABLES.get(link.provider, ())}
    naming = [name for name in variables if launch.environ.get(name)]
    naming += map(str, launch.dotenvs_naming(variables, *dotenvs))
    if naming:
        return link.blocked(f"{naming[0]} names an address of its own")
    return replace(link, url=PUBLIC_APIS[link.provider], source="run")


def out_of_reach(provider: str, obstacle: str) -> Link:
    """A provider that `run` has no way to connect."""
    return Link(provider, lambda _: None, obstacle=obstacle)
