"""The own routes: open streams, metrics, and the page."""

import asyncio
import json
import os
import shutil

import pytest

from stallproxy.mock.server import Then, head
from tests.chat import DONE, REQUEST, ROLE, STOP, say
from tests.rig import until

STALL = [head(), say("a"), Then.FREEZE]
HOSTILE = '<img src=x onerror="document.title=1">"\\'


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
