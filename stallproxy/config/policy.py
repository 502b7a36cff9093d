"""The settings as the relay sees them."""

import msgspec

from stallproxy.config.settings import HoldMode, Settings
from stallproxy.config.units import OFF


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """What one attempt runs under. Each field is the setting of the same name, as it applies."""

    first_timeout: float
    gap_timeout: float
    progress_timeout: float
    patience: float
    heartbeat: float
    header_wait: float
    on_fault: str
    observe: bool
    attempts: int
    backoff: float
    hold: HoldMode
    resume: str
    hedge_after: float
    notices: bool
    mirror_reasoning: bool
    max_frame_size: int
    max_hold_size: int


def policy_of(settings: Settings) -> Policy:
    values = {name: getattr(settings, name) for name in Policy.__struct_fields__}
    values["gap_timeout"] = settings.gap
    if settings.backoff == OFF:
        values["backoff"] = 0.0
    if settings.observe:
        values |= {"attempts": 1, "heartbeat": OFF, "header_wait": OFF, "mirror_reasoning": False}
    return Policy(**values)
