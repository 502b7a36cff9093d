"""`stallproxy run` carries the turn of each real agent that it knows."""

import json
from base64 import urlsafe_b64encode
from datetime import UTC, datetime

import pytest

from tests.agents import agents
from tests.agents.agents import AGENTS, KEY
from tests.agents.model import stall_once
from tests.rig import STALLPROXY

pytestmark = pytest.mark.agents
RUN = (*STALLPROXY, "run")


def codex_with_a_provider(url):
    return agents.codex(url, provider="")


def codex_with_overrides(url):
    setup = agents.codex(url)
    setup.argv[2:2] = ["-c", 'model_reasoning_effort="low"']
    return setup


def codex_with_a_subscription(url):
    setup = agents.codex(url)
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}
    identity = f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": identity, "account_id": "account"}
    tokens |= dict.fromkeys(("access_token", "refresh_token"), setup.variables.pop("CODEX_API_KEY"))
    login = {
        "auth_mode": "chatgpt",
        "tokens": tokens,
        "last_refresh": datetime.now(UTC).isoformat(),
    }
    config = setup.files[".codex/config.toml"].replace("/v1", "/backend-api/codex")
    setup.files[".codex/config.toml"] = f'chatgpt_base_url = "{url}/backend-api/"\n{config}'
    setup.files[".codex/auth.json"] = json.dumps(login)
    return setup


def claude_with_settings(url):
    setup = agents.claude(url)
    setup.files[".claude/settings.json"] = json.dumps({"env": setup.variables})
    setup.variables = {}
    return setup


def claude_with_a_subscription(url):
    setup = agents.claude(url)
    setup.variables["CLAUDE_CODE_OAUTH_TOKEN"] = setup.variables.pop("ANTHROPIC_API_KEY")
    return setup


def qwen_with_a_dotenv(url):
    setup = agents.qwen(url)
    setup.files[".qwen/.env"] = f"OPENAI_BASE_URL={setup.variables.pop('OPENAI_BASE_URL')}\n"
    return setup


KNOWN = {name: setup for name, setup in AGENTS.items() if name not in ("kimi", "pi")}
KNOWN |= {
    "codex-provider": codex_with_a_provider,
    "codex-overrides": codex_with_overrides,
    "codex-subscription": codex_with_a_subscription,
    "claude-settings": claude_with_settings,
    "claude-subscription": claude_with_a_subscription,
    "qwen-dotenv": qwen_with_a_dotenv,
    "aider": agents.aider,
    "aider-anthropic": lambda url: agents.aider(url, "anthropic/claude-sonnet-4-5"),
}


def check_all_came_through(model):
    posts = [http for http in model.requests if http.method == "POST"]
    assert posts and all("stallproxy" in http.headers.get("Via", "") for http in posts)
    assert all(KEY in " ".join(http.headers.values()) for http in posts)
    assert all(http.path.count("/v1") == ("/backend-api" not in http.path) for http in posts)


@pytest.mark.parametrize("agent", KNOWN)
async def test_with_no_flag_it_follows_the_agents_own_address(bench, agent):
    model = await bench.model()
    turn = await bench.turn(KNOWN[agent](model.url), *RUN, "--")
    turn.check(tool_runs=0 if agent.startswith("aider") else 1)
    check_all_came_through(model)
    assert "uses the profile agent" in turn.errors.splitlines()[0]


@pytest.mark.parametrize("agent", ["codex", "claude", "claude-settings", "gemini", "qwen", "aider"])
async def test_upstream_redirects_the_agent(bench, agent):
    own, chosen = await bench.model(), await bench.model()
    upstream = chosen.url + ("" if agent == "gemini" else "/v1")
    turn = await bench.turn(KNOWN[agent](own.url), *RUN, "--upstream", upstream, "--")
    turn.check(tool_runs=0 if agent == "aider" else 1)
    check_all_came_through(chosen)
    assert not own.requests


async def test_the_profile_keeps_opencode_from_running_a_tool_twice(bench):
    model = await bench.model(stall_once("call"))
    (await bench.turn(agents.opencode(model.url), *RUN, "--gap-timeout=2s", "--")).check()


async def test_an_agent_that_goes_around_the_proxy_is_reported(bench):
    model = await bench.model()
    turn = await bench.turn(agents.pi(model.url), *RUN, "--upstream", model.url, "--")
    turn.check()
    assert "no request came through" in turn.errors
