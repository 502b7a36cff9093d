import asyncio
import secrets
from collections.abc import Mapping

from stallproxy.proxy.budget import Budget
from stallproxy.proxy.forwarding import VIA_PREFIX
from stallproxy.proxy.targets import targets_of
from stallproxy.proxy.upstream import Upstream
from stallproxy.settings import Settings


class Shared:
    """What all the exchanges of one proxy have in common. Create it on the running loop."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.settings = settings
        self.via = VIA_PREFIX + secrets.token_hex(6)
        self.targets = targets_of(settings)
        self.upstream = Upstream(settings, environ)
        self.budget = Budget(settings.max_buffered)
        self.inflating = asyncio.Lock()
