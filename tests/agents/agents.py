"""How each real agent is set up to run one turn against a base URL, with a dummy key."""

import json
from dataclasses import dataclass, field

PROMPT = "Run the command, then tell me the answer."
KEY = "dummy-key"


@dataclass
class Setup:
    argv: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Under the scratch home."""


def codex(url, provider=None):
    """With `provider`, it uses an entry of `model_providers` with these lines."""
    config = 'check_for_update_on_startup = false\nmodel = "mock"\n'
    if provider is None:
        config += f'openai_base_url = "{url}/v1"\n'
    else:
        config += 'model_provider = "mock"\n[model_providers.mock]\nname = "mock"\n'
        config += f'base_url = "{url}/v1"\nenv_key = "CODEX_API_KEY"\n{provider}\n'
    config += "[analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n"
    return Setup(
        ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", PROMPT],
        {"CODEX_API_KEY": KEY},
        {".codex/config.toml": config},
    )


def claude(url):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
    variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return Setup(["claude", "-p", PROMPT, "--allowedTools", "Bash"], variables)


def opencode(url, model="mock/mock"):
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"mock": {}}}
    provider["options"] = {"baseURL": f"{url}/v1", "apiKey": KEY}
    config = {"model": model, "small_model": model, "permission": {"bash": "allow"}}
    config["provider"] = {"mock": provider} if model == "mock/mock" else {}
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in switches}
    variables |= dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), f"{url}/v1")
    variables |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "npm_config_offline": "true"}
    files = {".config/opencode/opencode.json": json.dumps(config)}
    return Setup(["opencode", "run", PROMPT], variables, files)


def _login(kind, **more):
    settings = {"security": {"auth": {"selectedType": kind}}, **more}
    return json.dumps(settings | {"privacy": {"usageStatisticsEnabled": False}})


def gemini(url):
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
    return Setup(
        ["gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", PROMPT],
        variables | {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {".gemini/settings.json": _login("gemini-api-key")},
    )


def qwen(url):
    # Its memory would start a second conversation, which the mock cannot tell from the turn.
    settings = _login("openai", memory={"enableManagedAutoMemory": False})
    return Setup(
        ["qwen", "--yolo", "-p", PROMPT],
        {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "mock"},
        {".qwen/settings.json": settings},
    )


def kimi(url):
    config = (
        'default_model = "mock"\n'
        f'[providers.mock]\ntype = "kimi"\nbase_url = "{url}/v1"\napi_key = "{KEY}"\n'
        '[models.mock]\nprovider = "mock"\nmodel = "mock"\nmax_context_size = 200000\n'
    )
    variables = {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}
    return Setup(["kimi", "-p", PROMPT], variables, {".kimi-code/config.toml": config})


def pi(url):
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": KEY}
    models = {"providers": {"mock": provider | {"models": [{"id": "mock", "reasoning": True}]}}}
    return Setup(
        ["pi", "--provider", "mock", "--model", "mock", "-p", PROMPT],
        {"PI_OFFLINE": "1"},
        {".pi/agent/models.json": json.dumps(models)},
    )


def aider(url, model="openai/gpt-4o"):
    options = ["--no-git", "--no-check-update", "--no-analytics", "--no-show-model-warnings"]
    options += ["--no-show-release-notes", "--no-pretty", "--model", model, "--message", PROMPT]
    variables = {"OPENAI_API_BASE": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    variables |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    # With a cached price list, it does not try to download one.
    prices = json.dumps({model: {"litellm_provider": model.partition("/")[0], "mode": "chat"}})
    files = {".aider/caches/model_prices_and_context_window.json": prices}
    return Setup(["aider", *options], variables | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, files)


AGENTS = {
    "codex": codex,
    "claude": claude,
    "opencode": opencode,
    "opencode-responses": lambda url: opencode(url, "openai/gpt-5.6-luna"),
    "opencode-anthropic": lambda url: opencode(url, "anthropic/claude-sonnet-5-5"),
    "gemini": gemini,
    "qwen": qwen,
    "kimi": kimi,
    "pi": pi,
}
