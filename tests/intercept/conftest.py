from contextlib import AsyncExitStack

import pytest

from tests.intercept.rig import Intercepted, Internet


@pytest.fixture(scope="session")
def internet(tmp_path_factory):
    return Internet(tmp_path_factory.mktemp("internet"))


@pytest.fixture
async def tunnel(internet, tmp_path, monkeypatch):
    """await tunnel(script, ...) starts a host, the user's outbound proxy, and run's proxy."""
    monkeypatch.setattr("stallproxy.intercept.outbound._TIME_TO_OBJECT", 0)
    async with AsyncExitStack() as stack:

        async def start(*scripts, **options):
            return await Intercepted(stack, internet, tmp_path).start(scripts, **options)

        yield start
