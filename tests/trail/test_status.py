"""The own routes: open streams, metrics, and the page."""

import asyncio
import json
import os
import shutil
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stallproxy.mock.server import Then, head
from stallproxy.trail.metrics import MAX_MODELS, Gauges, Metrics
from tests.chat import DONE, REQUEST, ROLE, STOP, say, spent
from tests.rig import until
from tests.trail.records import record

STALL = [head(), say("a"), Then.FREEZE]
COUNTED = [head(), say("a"), STOP, spent(7), DONE]
HOSTILE = '<img src=x onerror="document.title=1">"\\'


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(
    ("script", "phase", "limit"),
    [
        ([Then.FREEZE], "waiting_for_headers", 20_000),
        ([head(), ROLE, Then.FREEZE], "waiting_for_content", 20_000),
        (STALL, "streaming", 9000),
        ([head(), say("a"), STOP, Then.FREEZE], "finished", None),
        ([head(), DONE], "backing_off", None),
    ],
)
async def test_open_streams(rig, script, phase, limit):
    proxy = await rig(script, gap_timeout="9s", attempts=2, backoff="1h")
    asking, listed = asyncio.create_task(proxy.ask()), []
    async with asyncio.timeout(4):
        while [each["phase"] for each in listed] != [phase]:
            listed = json.loads((await proxy.get("/_stallproxy/streams")).body)
    assert (listed[0]["model"], listed[0]["limit_ms"]) == ("m", limit)
    asking.cancel()
    await proxy.record()
    assert (await proxy.get("/_stallproxy/streams")).body == b"[]"


async def test_a_silence_is_logged_once_at_a_third_of_its_limit(rig, logs):
    proxy = await rig(STALL, gap_timeout="300ms")
    await proxy.ask()
    await until(lambda: len(logs) == 2)
    assert [line["event"] for line in logs] == ["silence", "fault"]
    assert logs[0]["limit_ms"] == 300 and logs[0]["silence_ms"] >= 100


async def test_metrics(rig):
    proxy = await rig([head(), DONE], COUNTED, [head(404, None)], attempts=2)
    await proxy.ask()
    await proxy.ask(body=REQUEST | {"model": "typo"})
    found = samples((await proxy.get("/_stallproxy/metrics")).body)
    expected = {
        ("stallproxy_requests_total", "recovered"): 1,
        ("stallproxy_requests_total", "failed"): 0,
        ("stallproxy_faults_total", "empty"): 1,
        ("stallproxy_attempts_total", "refused", str(proxy.mock.url)): 1,
        ("gen_ai_client_token_usage_sum", "m", "output"): 7,
        ("gen_ai_server_time_to_first_token_seconds_count", "m"): 1,
        ("gen_ai_server_request_duration_seconds_count", "refused", "other"): 1,
        ("stallproxy_buffered_bytes",): 0,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_model_labels_are_bounded():
    metrics = Metrics(lambda: Gauges(0, 0, 0, {}, {}))
    for number in range(500):
        metrics.add(record(model=str(number), first_content_ms=1))
    counts = [v for k, v in samples(metrics.text()).items() if k[0].endswith("token_seconds_count")]
    assert counts == [1] * MAX_MODELS + [500 - MAX_MODELS]


@pytest.mark.extra
async def test_promtool_accepts_the_metrics(rig):
    proxy = await rig(COUNTED)
    await proxy.ask(body=REQUEST | {"model": HOSTILE})
    text = (await proxy.get("/_stallproxy/metrics")).body
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.extra
@pytest.mark.parametrize(
    "argv",
    [
        ["promtool", "check", "rules", "alerts.yaml"],
        [sys.executable, "-m", "check_jsonschema", "--builtin-schema=compose-spec", "compose.yaml"],
        [sys.executable, "-m", "kubernetes_validate", "--strict", "kubernetes.yaml"],
    ],
    ids=lambda argv: argv[-1],
)
def test_the_deployment_files_are_valid(argv, pytestconfig):
    done = subprocess.run(
        argv, cwd=pytestconfig.rootpath / "deploy", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


CONTRAST = """cells => {
  const light = (colour) => colour.match(/\\d+/g).slice(0, 3)
    .map((v, i) => ((v / 255 + 0.055) / 1.055) ** 2.4 * [0.2126, 0.7152, 0.0722][i])
    .reduce((a, b) => a + b) + 0.05;
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = cells.map((cell) => light(getComputedStyle(cell).color) / paper);
  return [paper, Math.min(...inks.map((ratio) => Math.max(ratio, 1 / ratio)))];
}"""


@pytest.mark.extra
@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_the_page_in_chromium(rig, scheme):
    from playwright.async_api import async_playwright, expect

    proxy = await rig([head(), say("a")], STALL, token="sesame", gap_timeout="2m")
    asked = {"body": REQUEST | {"model": HOSTILE}, "headers": {"X-Stallproxy-Token": "sesame"}}
    await proxy.ask(**asked)
    async with async_playwright() as playwright:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = await playwright.chromium.launch(executable_path=program)
        page, requests, complaints = await browser.new_page(color_scheme=scheme), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        async with proxy.open(**asked):
            await page.goto(f"{proxy.url.with_user('any').with_password('sesame')}/_stallproxy/")
            await expect(page.locator("#streams td").first).to_have_text(HOSTILE)
            await expect(page.locator("#streams")).to_contain_text("of 2 min")
            await expect(page.locator("#faults")).to_contain_text("truncated in mid-answer")
            paper, contrast = await page.locator("td, th").evaluate_all(CONTRAST)
            assert (paper > 0.5) is (scheme == "light") and contrast >= 4.5
        await expect(page.get_by_text("None is open.")).to_be_visible()
        assert (await page.title(), await page.locator("img").count(), complaints) == (
            "stallproxy",
            0,
            [],
        )
        assert all(f"127.0.0.1:{proxy.url.port}/_stallproxy/" in url for url in requests)
        await proxy.proxy.stop()
        await expect(page.get_by_role("status")).to_contain_text("does not answer")
        await browser.close()
