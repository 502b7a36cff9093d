import os
import shutil

import pytest


@pytest.fixture
async def visit():
    """await visit(proxy) opens its page. An error in the page's script fails the test."""
    playwright = pytest.importorskip("playwright.async_api")
    errors = []
    async with playwright.async_playwright() as driver:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = await driver.chromium.launch(executable_path=program)

        async def open_page(proxy, token=None, **options):
            page = await browser.new_page(**options)
            page.on("pageerror", lambda error: errors.append(error))
            url = proxy.url.with_user("any").with_password(token) if token else proxy.url
            await page.goto(f"{url}/_stallproxy/")
            return page

        yield open_page
        await browser.close()
    assert not errors
