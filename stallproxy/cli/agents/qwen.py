"""Qwen Code. It serves many providers, so there is no one public API to supply."""

from dataclasses import replace

from stallproxy.cli.agents.gemini import SANDBOXED, is_sandboxed
from stallproxy.cli.agents.launch import Launch, dig
from stallproxy.cli.agents.link import OPENAI, VARIABLES, Link, by_variable, out_of_reach


def links(launch: Launch) -> list[Link]:
    home = launch.path("QWEN_HOME", launch.home / ".qwen")
    paths = [home / "settings.json", launch.folder / ".qwen/settings.json"]
    settings = {path: launch.json(path) for path in paths}
    link = by_variable(launch, OPENAI)
    if is_sandboxed(launch, "QWEN_SANDBOX", list(settings.values())):
        return [link.blocked(SANDBOXED)]
    own = [
        out_of_reach("modelProviders", f"their baseUrl in {path} beats any variable")
        for path, each in settings.items()
        if dig(each, "modelProviders")
    ]
    if not link.url:
        variable, users = VARIABLES[OPENAI], home / ".env"
        # The agent reads a project's file only once it is trusted, which we cannot tell.
        if set(launch.dotenvs_naming([variable], ".qwen/.env", str(users))) != {users}:
            return [link.blocked(f"{variable} is not exported, or set only in {users}"), *own]
        link = replace(link, url=launch.dotenv(users)[variable], source=str(users))
    return [_with_dashscope(launch, link), *own]


def _with_dashscope(launch: Launch, link: Link) -> Link:
    """The agent uses DashScope's caching only for its hosts, and for the proxy named here."""

    def connect(address: str) -> None:
        link.connect(address)
        launch.environ["DASHSCOPE_PROXY_BASE_URL"] = address

    return replace(link, connect=connect) if ".aliyuncs.com/" in link.url else link
