"""Where `run` sends each provider's requests. Nothing here starts a process or makes a request."""

import argparse
import itertools
import json
from base64 import urlsafe_b64encode

import pytest
from yarl import URL

from stallproxy.cli.agents.launch import Launch
from stallproxy.cli.wiring import plan
from stallproxy.config.sources import gather
from stallproxy.upstream.forwarding import join

PROXY = "http://127.0.0.1:1"
OPENAI, ANTHROPIC, GEMINI = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"
OWN, OTHER = "https://own.test/v1", "https://other.test/v1"


class Wired:
    def __init__(self, launch, given, names):
        self.before = (list(launch.argv), dict(launch.environ))
        self.wiring = plan(given, launch, names)
        self.wiring.connect(launch, URL(PROXY))
        del launch.environ["STALLPROXY_URL"]
        self.argv, self.environ = launch.argv, launch.environ
        self.warnings = "\n".join(given.warnings)

    def upstream(self, address):
        address = self.environ.get(address, address)
        assert address.startswith(PROXY)
        return self.wiring.config.upstream_for(address.removeprefix(PROXY))

    def reaches(self, address, path=""):
        """Where a request to this address, or to the one in this variable, ends up."""
        upstream = self.upstream(address)
        asked = self.environ.get(address, address).removeprefix(PROXY + upstream.prefix) + path
        return str(join(upstream.url, asked, "")).rstrip("/")

    @property
    def untouched(self):
        return (self.argv, self.environ) == self.before


@pytest.fixture
def wire(tmp_path):
    """Files are named from the home, or from the project with `./`."""
    numbers = itertools.count()

    def wire(command, environ=None, files=None, set_env=(), **flags):
        home, project = (tmp_path / f"{name}{next(numbers)}" for name in ("home", "project"))
        for name, text in {"./keep": "", **(files or {})}.items():
            path = (project if name.startswith("./") else home) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text if isinstance(text, str) else json.dumps(text))
        if (home / "my.toml").exists():
            flags["config"] = str(home / "my.toml")
        launch = Launch(command.split(), dict(environ or {}), project, home, root=home / "root")
        given = gather(argparse.Namespace(**flags), launch.environ, project / ".env")
        return Wired(launch, given, list(set_env))

    return wire


@pytest.mark.parametrize("base", ["https://h.test", OWN, "https://h.test/v1/team/gateway"])
def test_each_variable_leads_to_the_same_urls_as_without_the_proxy(wire, base):
    wired = wire("app", {OPENAI: f"{base}/o", ANTHROPIC: base, GEMINI: f"{base}/g/"})
    assert wired.reaches(OPENAI, "/responses") == f"{base}/o/responses"
    assert wired.reaches(ANTHROPIC, "/v1/messages") == f"{base}/v1/messages"
    assert wired.reaches(GEMINI, "/v1beta/models") == f"{base}/g/v1beta/models"
    assert not wired.wiring.chose_profile


def test_fallbacks_and_resume_follow_openais_variable_alone(wire):
    top = {"fallbacks": json.dumps([{"url": OTHER}]), "resume": "vllm"}
    wired = wire("app", {OPENAI: OWN, ANTHROPIC: OWN}, **top)
    found = [wired.upstream(name).settings for name in (OPENAI, ANTHROPIC)]
    assert [(bool(s.fallbacks), s.resume) for s in found] == [(True, "vllm"), (False, "off")]


def test_a_variable_that_is_no_url_is_left_as_it_is(wire):
    wired = wire("app", {OPENAI: OWN, ANTHROPIC: "unused"})
    assert wired.environ[ANTHROPIC] == "unused" and "no base URL" in wired.warnings


@pytest.mark.parametrize(
    "how",
    [
        {"environ": {"STALLPROXY_UPSTREAM": OTHER}},
        {"files": {"./.env": f"STALLPROXY_UPSTREAM={OTHER}"}},
        {"upstream": OTHER, "set_env": ["MINE"]},
    ],
)
def test_a_standing_upstream_or_set_env_connects_no_agent(wire, how):
    wired = wire("claude", **how)
    assert wired.reaches(OPENAI) == OTHER and ANTHROPIC not in wired.environ


def test_the_files_upstream_takes_no_other_providers_key(wire):
    files = {"my.toml": f'upstream = "{OTHER}"\nfallbacks = [{{url = "{OTHER}"}}]'}
    assert wire("claude", files=files).reaches(ANTHROPIC) == "https://api.anthropic.com"
    assert wire("app", {ANTHROPIC: OWN}, files, [ANTHROPIC]).reaches(ANTHROPIC) == OWN
    own = wire("app", {OPENAI: OWN}, files)
    assert own.reaches(OPENAI) == OWN and not own.upstream(OPENAI).settings.fallbacks
    assert wire("app", files=files).reaches(OPENAI) == OTHER


def test_upstream_redirects_only_the_agents_provider(wire):
    wired = wire("claude", {OPENAI: OWN, ANTHROPIC: OWN}, upstream=OTHER)
    assert wired.reaches(ANTHROPIC, "/v1/messages") == f"{OTHER}/messages"
    assert wired.environ[OPENAI] == OWN and wired.upstream(ANTHROPIC).settings.profile == "hosted"


def test_the_agent_profile_is_a_default_for_the_agents_provider(wire):
    wired = wire(r"C:\npm\Claude.cmd", {OPENAI: OWN}, hold="all")
    settings = wired.upstream(ANTHROPIC).settings
    assert (settings.race_after, settings.hold, wired.wiring.chose_profile) == ("auto", "all", True)
    assert wired.upstream(OPENAI).settings.profile == "hosted"
    assert wire("claude", profile="local").upstream(ANTHROPIC).settings.profile == "local"


def login(kind):
    return {".gemini/settings.json": {"security": {"auth": {"selectedType": kind}}}}


def chatgpt(plan):
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": plan}})
    token = f"e30.{urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.x"
    return {".codex/auth.json": {"OPENAI_API_KEY": None, "tokens": {"id_token": token}}}


API_KEY = {".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "k"}}
CLAUDE_OWN = {"env": {ANTHROPIC: OWN}}


@pytest.mark.parametrize(
    ("command", "environ", "files", "variable", "url"),
    [
        ("claude", {}, {}, ANTHROPIC, "https://api.anthropic.com"),
        ("claude", {ANTHROPIC: OWN}, {}, ANTHROPIC, OWN),
        ("claude", {ANTHROPIC: OTHER}, {".claude/settings.json": CLAUDE_OWN}, ANTHROPIC, OWN),
        (
            "gemini",
            {},
            login("gemini-api-key"),
            GEMINI,
            "https://generativelanguage.googleapis.com",
        ),
        (
            "gemini",
            {},
            login("oauth-personal"),
            "CODE_ASSIST_ENDPOINT",
            "https://cloudcode-pa.googleapis.com",
        ),
        ("qwen", {}, {".qwen/.env": f"{OPENAI}={OWN}"}, OPENAI, OWN),
        ("opencode", {}, {}, OPENAI, "https://api.openai.com/v1"),
        ("aider", {}, {}, "OPENAI_API_BASE", "https://api.openai.com/v1"),
        ("aider", {"OPENAI_API_BASE": OWN}, {}, "OPENAI_API_BASE", OWN),
        ("aider", {"ANTHROPIC_API_BASE": OWN}, {}, "ANTHROPIC_API_BASE", OWN),
    ],
)
def test_an_agent_reaches_its_own_provider(wire, command, environ, files, variable, url):
    wired = wire(command, environ, files)
    assert wired.reaches(variable) == url and not wired.warnings


CODEX_CONFIG = f"""openai_base_url = "{OTHER}"
[model_providers.mine]
base_url = "{OWN}"
[profiles.old]
model_provider = "mine"
"""


@pytest.mark.parametrize(
    ("command", "environ", "files", "key", "url"),
    [
        ("codex", {OPENAI: OWN}, API_KEY, "openai_base_url", "https://api.openai.com/v1"),
        ("codex", {}, chatgpt("plus"), "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        ("codex exec", {"CODEX_API_KEY": "k"}, {}, "openai_base_url", "https://api.openai.com/v1"),
        ("codex", {}, {"root/etc/codex/config.toml": CODEX_CONFIG}, "openai_base_url", OTHER),
        (f"codex exec -c openai_base_url={OWN} hi", {}, API_KEY, "openai_base_url", OWN),
        ("codex -p new", {}, {".codex/new.config.toml": CODEX_CONFIG}, "openai_base_url", OTHER),
        ("codex -pold", {}, {".codex/config.toml": CODEX_CONFIG}, "mine.base_url", OWN),
    ],
)
def test_codex_is_connected_by_its_last_override(wire, command, environ, files, key, url):
    wired = wire(command, environ, files)
    name, _, address = [word for word in wired.argv if "=" in word][-1].partition("=")
    assert name.endswith(key) and wired.reaches(address) == url
    assert address.endswith(URL(url).path), "Codex tells its backends apart by the path"


@pytest.mark.parametrize(
    ("command", "environ", "files", "why"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "BEDROCK"),
        ("claude", {}, {"./.claude/settings.local.json": CLAUDE_OWN}, "settings.local.json"),
        ("claude", {}, {".claude/settings.json": CLAUDE_OWN, "./.git": "gitdir: x"}, ANTHROPIC),
        ("claude --settings s.json", {}, {"./s.json": CLAUDE_OWN}, "--settings"),
        ("claude", {}, {".claude/settings.json": "{broken"}, "could not be read"),
        ("claude", {}, {".claude/settings.json": {"env": {"HTTPS_PROXY": OWN}}}, "HTTPS_PROXY"),
        ("claude", {}, {".claude/remote-settings.json": CLAUDE_OWN}, "organisation"),
        ("claude", {}, {".config/anthropic/configs/a.json": {"base_url": OWN}}, "a.json"),
        ("claude", {}, {"./.env": f"export {ANTHROPIC}={OWN}"}, ".env"),
        ("codex", {}, {}, "its login decides"),
        ("codex", {"CODEX_API_KEY": "k"}, chatgpt("plus"), "both"),
        ("codex", {}, chatgpt("enterprise"), "workspace"),
        ("codex -c cli_auth_credentials_store=keyring", {}, API_KEY, "its login decides"),
        ("codex -c model_provider=ollama", {}, API_KEY, "ollama"),
        ("codex --oss", {}, API_KEY, "another server"),
        ("gemini", {"GEMINI_API_KEY": "k"}, {}, "no login is chosen"),
        ("gemini", {}, login("vertex-ai"), "vertex-ai"),
        ("gemini", {}, login("gemini-api-key") | {".gemini/.env": f"{GEMINI}: {OWN}"}, ".env"),
        ("gemini -s", {GEMINI: OWN}, login("gemini-api-key"), "sandbox"),
        ("qwen", {}, {}, OPENAI),
        ("qwen", {}, {"./.env": f"{OPENAI}={OTHER}", ".qwen/.env": f"{OPENAI}={OWN}"}, OPENAI),
        ("aider", {}, {"./.env": f"OPENAI_API_BASE={OWN}\nANTHROPIC_API_BASE={OWN}"}, ".env"),
        ("aider --env-file mine", {}, {}, "--env-file"),
    ],
)
def test_in_doubt_the_agent_is_left_alone_and_the_user_is_told(wire, command, environ, files, why):
    wired = wire(command, environ, files)
    assert wired.untouched and why in wired.warnings


def test_one_provider_can_be_left_alone_and_the_other_connected(wire):
    subscribed = {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}}
    reading = {"provider": {"mine": {"options": {"baseURL": f"{{env:{OPENAI}}}"}}}}
    for wired in (
        wire("opencode", files={"./opencode.json": reading}),
        wire("opencode", {"OPENAI_API_BASE": OWN}),
        wire("opencode", files=subscribed),
        wire("aider", files={".aider.conf.yml": f"openai-api-base: {OWN}"}),
    ):
        assert OPENAI not in wired.environ and "(openai) does not go" in wired.warnings
        assert wired.reaches(ANTHROPIC, "/v1/messages") == "https://api.anthropic.com/v1/messages"


def test_opencodes_own_providers_are_followed_unless_a_project_changes_them(wire):
    provider = json.dumps({"options": {"baseURL": OWN}})
    files = {
        ".config/opencode/opencode.jsonc": f'{{"provider": {{"a": {provider}, // mine\n'
        f'"b": {provider},}}}}',
        "./sub/opencode.json": {"provider": {"b": {"options": {"apiKey": "another"}}}},
    }
    wired = wire("opencode sub", {"OPENCODE_CONFIG_CONTENT": '{"theme": "t"}'}, files)
    inline = json.loads(wired.environ["OPENCODE_CONFIG_CONTENT"])
    assert (inline["theme"], list(inline["provider"])) == ("t", ["a"])
    assert wired.reaches(inline["provider"]["a"]["options"]["baseURL"]) == OWN
    assert wired.reaches(ANTHROPIC, "/messages") == "https://api.anthropic.com/v1/messages"
    assert "provider b" in wired.warnings
