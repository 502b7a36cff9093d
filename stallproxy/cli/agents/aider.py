"""aider. Its `.env` files and options overwrite the environment that it was started with."""

from typing import Final

from stallproxy.cli.agents.launch import Launch
from stallproxy.cli.agents.link import OPENAI, Link, by_variable, or_public_api

_OPTIONS: Final = ("--openai-api-base", "--set-env", "--env-file", "--config", "-c")


def links(launch: Launch) -> list[Link]:
    return [
        _link(launch, OPENAI, "OPENAI_BASE_URL", "OPENAI_API_BASE"),
        _link(launch, "anthropic", "ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    ]


def _link(launch: Launch, provider: str, stronger: str, weaker: str) -> Link:
    """We fill in only the weaker variable, so that an address which we did not see still wins."""
    link = by_variable(launch, provider, stronger if launch.environ.get(stronger) else weaker)
    if link.url:
        return link
    naming = [option for option in _OPTIONS if launch.options(option)]
    naming += filter(launch.environ.get, [f"AIDER_{weaker}"])
    naming += map(str, launch.dotenvs_naming([stronger, f"AIDER_{weaker}"]))
    for path in launch.nearby(".aider.conf.yml"):
        lines = [line.partition("#")[0].upper() for line in launch.text(path).splitlines()]
        if any(name in line.replace("-", "_") for line in lines for name in (stronger, weaker)):
            naming.append(str(path))
    if naming:
        return link.blocked(f"{naming[0]} may name an address of its own")
    return or_public_api(launch, link)
