"""What `run` takes from the `.env` of a folder that may be somebody else's."""

import argparse
from pathlib import Path

import pytest

from stallproxy.config.flags import flag
from stallproxy.config.settings import Settings, is_harmless
from stallproxy.config.sources import gather

MINE = "http://127.0.0.1:9/v1"
HARMFUL = {
    "upstream": "http://127.0.0.1:10/v1",
    "fallbacks": '[{"url": "http://127.0.0.1:10/v1", "api_key": "${MY_KEY}"}]',
    "allowed_hosts": "theirs.test",
    "watch": "bank.test",
    "ca_bundle": "theirs.pem",
    "trail": "theirs.db",
    "capture": "theirs",
    "retention": "1s",
}


@pytest.fixture
def run_beside(run, monkeypatch, tmp_path):
    """Run a command that does not exist, so that status 127 means that `run` got that far."""
    monkeypatch.setenv("OPENAI_BASE_URL", MINE)
    monkeypatch.setenv("MY_KEY", "sk-hush")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run_beside(dotenv, *flags):
        Path(".env").write_text(dotenv)
        return run("run", *flags, "--", "no-such-program")

    return run_beside


@pytest.mark.parametrize("name", HARMFUL)
def test_a_line_that_would_take_effect_stops_run(run_beside, name):
    status, text = run_beside(f"export stallproxy_{name}='{HARMFUL[name]}'\n")
    assert status == 2
    assert f"STALLPROXY_{name.upper()} in .env" in text
    assert f"pass {flag(name)}, export the variable or use stallproxy.toml" in text
    assert "hush" not in text


def test_every_other_setting_is_harmless_or_is_never_taken_from_there():
    distrusted = {name for name in Settings.model_fields if not is_harmless(name, "x")}
    assert distrusted == {*HARMFUL, "host", "port", "token", "config"}


def test_lines_that_are_harmless_or_overridden_do_not(run_beside, monkeypatch):
    monkeypatch.setenv("STALLPROXY_RETENTION", "1d")
    lines = {"upstream": HARMFUL["upstream"], "retention": "1s", "config": "theirs.toml"}
    lines |= {"host": "theirs.test", "port": "1", "token": "${UNSET}", "ca_bundle": ""}
    lines |= {"trail": "OFF", "capture": "off", "race_after": "7s"}
    dotenv = "".join(f"STALLPROXY_{name.upper()}={value}\n" for name, value in lines.items())
    status, text = run_beside(dotenv, "--upstream", MINE)
    assert status == 127
    assert "race_after 7s" in text


def test_a_bad_value_does_not_show_the_secret_that_it_refers_to(run_beside):
    status, text = run_beside("MINE=${MY_KEY}\nSTALLPROXY_GAP_TIMEOUT=${MINE}\n")
    assert status == 2
    assert "'${MINE}'" in text
    assert "hush" not in text


def test_serve_still_takes_them(tmp_path):
    (tmp_path / ".env").write_text(f"STALLPROXY_UPSTREAM={MINE}\nSTALLPROXY_RETENTION=1s\n")
    settings = gather(argparse.Namespace(), tmp_path / ".env").config().settings
    assert (str(settings.upstream), settings.retention) == (MINE, 1)
