"""The coding agents that `run` knows, one file each.

A **launch** is the command that `run` is about to start. A **link** joins it to one provider
through the proxy. Each agent's file reads the agent's own configuration and returns its links,
the main provider's first. Where the address is in any doubt, the link has an obstacle instead,
because a wrong address would send a key to a stranger.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from stallproxy.cli.agents import aider, claude, codex, gemini, opencode, qwen
from stallproxy.cli.agents.launch import Launch
from stallproxy.cli.agents.link import Link

AGENTS: Final[dict[str, Callable[[Launch], list[Link]]]] = {
    "aider": aider.links,
    "claude": claude.links,
    "codex": codex.links,
    "gemini": gemini.links,
    "opencode": opencode.links,
    "qwen": qwen.links,
}


def agent_links(launch: Launch) -> list[Link]:
    """Empty for a command that is no known agent."""
    links = AGENTS[launch.name](launch) if launch.name in AGENTS else []
    if not launch.unreadable:
        return links
    # The file could name any address. Only a variable that is already set is still certain.
    doubt = f"{launch.unreadable[0]} could not be read"
    return [link if link.is_variable_set else replace(link, obstacle=doubt) for link in links]
