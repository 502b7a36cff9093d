import asyncio
import secrets
from collections.abc import Mapping

from stallproxy.config.settings import Settings
from stallproxy.relay.budget import Budget
from stallproxy.upstream.client import Upstream
from stallproxy.upstream.forwarding import VIA_PREFIX
from stallproxy.upstream.targets import targets_of


class Shared:
    """What all the exchanges of one proxy have in common. Create it on the running loop."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.settings = settings
        self.via = VIA_PREFIX + secrets.token_hex(6)
        self.targets = targets_of(settings)
        self.upstream = Upstream(settings, environ)
        self.budget = Budget(settings.max_buffered)
        self.inflating = asyncio.Lock()
