"""Which upstreams `run` serves, and how the command is pointed at them.

One rule stands above the others: no key reaches a provider that it would not have reached without
the proxy, unless the user asked for that.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Final

from yarl import URL

from stallproxy.cli.agents import agent_links
from stallproxy.cli.agents.launch import Launch
from stallproxy.cli.agents.link import OPENAI, VARIABLES, Link, by_variable
from stallproxy.config.addresses import parse_base_url, redact
from stallproxy.config.file import Section
from stallproxy.config.settings import SettingsError
from stallproxy.config.sources import OF_ONE_UPSTREAM, Given, flag
from stallproxy.config.upstreams import UNNAMED, Config
from stallproxy.upstream.forwarding import join, public

RECIPES: Final = "The recipes are in docs/agents.md."


@dataclass(frozen=True)
class Lead:
    """A link with the upstream that serves it."""

    upstream: str
    path: str
    """What follows the proxy's own URL in the address that the command gets."""
    connect: Callable[[str], None]
    destination: str = ""
    """The provider's address as it may be shown, since the upstream's may be only its origin."""


@dataclass(frozen=True)
class Wiring:
    config: Config
    leads: list[Lead] = field(default_factory=list)
    chose_profile: bool = False

    def connect(self, launch: Launch, proxy: URL) -> None:
        for lead in self.leads:
            lead.connect(f"{proxy}{lead.path}")
        environ = launch.environ
        environ["STALLPROXY_URL"] = str(proxy)
        if any(name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY") for name in environ):
            # Or the command would ask a corporate proxy for our loopback address.
            listed = environ.get("no_proxy") or environ.get("NO_PROXY")
            if listed != "*":
                hosts = ",".join(filter(None, [listed, proxy.host]))
                environ["NO_PROXY"] = environ["no_proxy"] = hosts

    def destinations(self) -> list[str]:
        upstreams = self.config.upstreams
        shown = [lead.destination or public(upstreams[lead.upstream].url) for lead in self.leads]
        return list(dict.fromkeys(shown))


def plan(given: Given, launch: Launch, names: list[str]) -> Wiring:
    """`names` are the variables of `--set-env`."""
    source = given.sources["upstream"] if "upstream" in given.values else None
    is_chosen = source is not None and not given.is_from_file("upstream")
    links = [] if names or (is_chosen and source != flag("upstream")) else agent_links(launch)
    if is_chosen:
        if links and links[0].provider != OPENAI:
            return Wiring(given.config(), [Lead(UNNAMED, "", links[0].connect)])
        return _to_one_upstream(given, launch, names)
    variables = [VARIABLES[OPENAI], *names] if names else VARIABLES.values()
    if not links and not any(map(launch.environ.get, variables)):
        return _to_one_upstream(given, launch, names)
    if source is not None:
        # The file's upstream is the standing proxy's, and this command has providers of its own.
        given = given.without(*filter(given.is_from_file, OF_ONE_UPSTREAM))
    if names:
        _infer_upstream(given, launch, names)
        return _to_one_upstream(given, launch, names)
    return _to_each_provider(given, launch, links)


def _to_one_upstream(given: Given, launch: Launch, names: list[str]) -> Wiring:
    config = given.config()
    if UNNAMED not in config.upstreams:
        if names:
            raise SettingsError("--set-env: it needs an upstream to lead to: pass --upstream")
        return Wiring(config)
    paths = {VARIABLES[OPENAI]: "/v1"} | dict.fromkeys(names, "")
    leads = [
        Lead(UNNAMED, path, by_variable(launch, OPENAI, name).connect)
        for name, path in paths.items()
    ]
    return Wiring(config, leads)


def _infer_upstream(given: Given, launch: Launch, names: list[str]) -> None:
    """Every variable will lead to it, with that variable's key, so there is no guessing."""
    environ = launch.environ
    found = {name: environ[name] for name in (VARIABLES[OPENAI], *names) if environ.get(name)}
    if len({value.rstrip("/").removesuffix("/v1") for value in found.values()}) > 1:
        raise SettingsError(f"upstream: {' and '.join(found)} differ: choose with --upstream")
    source, value = next(iter(found.items()))
    given.add("upstream", value, source)
    for name in set(names) - set(found):
        given.warnings.append(f"{name} and its key now lead to {redact(value)}, from {source}")


def _to_each_provider(given: Given, launch: Launch, own: list[Link]) -> Wiring:
    """`own` are the agent's links. Any other variable that is set leads to its present value."""
    others = [by_variable(launch, provider) for provider in VARIABLES]
    taken = {link.provider for link in own}
    links = own + [link for link in others if link.url and link.provider not in taken]
    as_agent = given.without()
    if "profile" not in given.values:
        as_agent.add("profile", "agent", "run")
    upstreams, leads, chose_profile = {}, [], False
    for link in map(_checked, links):
        if link.obstacle:
            given.warnings.append(_left_alone(launch, link))
            continue
        outer = as_agent if link.provider in taken else given
        chose_profile |= outer.sources.get("profile") == "run"
        url = parse_base_url(link.url)
        if link.provider == OPENAI:
            # The fallbacks need the whole base URL. A version that it has is dropped from requests.
            has_version = join(url, "/v1", "").raw_path == url.raw_path.rstrip("/")
            leads.append(Lead(UNNAMED, "/v1" * has_version, link.connect))
            upstreams[UNNAMED] = outer.within(Section(link.source, {"upstream": link.url}))
            continue
        # No name in the file begins with an underscore.
        name = "_" + re.sub(r"[^a-z]+", "-", link.provider) + f"-{len(leads)}"
        path = url.raw_path.rstrip("/") if link.keeps_path else ""
        base = url.with_path("/", keep_query=True) if link.keeps_path else url
        leads.append(Lead(name, f"/{name}{path}", link.connect, public(url)))
        upstreams[name] = outer.for_upstream(Section(link.source, {"upstream": str(base)}))
    return Wiring(given.config(upstreams), leads, chose_profile)


def _checked(link: Link) -> Link:
    try:
        parse_base_url(link.url)
    except ValueError as error:
        return replace(link, obstacle=link.obstacle or f"{link.source} is no base URL: {error}")
    return link


def _left_alone(launch: Launch, link: Link) -> str:
    what = launch.name if link.provider == launch.name else f"{launch.name} ({link.provider})"
    return f"{what} does not go through the proxy: {link.obstacle}. {RECIPES}"
