"""The one settings model. Flags, variables, files and override headers all come through it."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from yarl import URL

from stallproxy.config.addresses import (
    Fallback,
    is_private,
    parse_base_url,
    parse_fallbacks,
    parse_hosts,
)
from stallproxy.config.units import OFF, parse_duration, parse_duration_or_auto, parse_size

PREFIX: Final = "STALLPROXY_"
PROFILES: Final[dict[str, dict[str, str]]] = {
    "hosted": {},
    "local": {"first_timeout": "30m", "gap_timeout": "10m", "progress_timeout": "60m"},
    "unattended": {"hold": "all", "attempts": "8", "backoff": "2s"},
    "agent": {"hold": "tools", "header_wait": "45s", "race_after": "auto"},
}
_YES: Final = ("on", "true", "yes", "1")
_NO: Final = ("off", "false", "no", "none", "0")
SWITCH_WORDS: Final = (*_YES, *_NO)


class SettingsError(Exception):
    """Names the setting and the mend, a line for each problem."""


def expanded(path: Path) -> Path:
    with suppress(RuntimeError):  # as in a shell, ~nobody stays as it is
        return path.expanduser()
    return path


def _usable_bundle(path: Path) -> Path:
    path = expanded(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise ValueError("it holds no certificate: give a file in PEM format") from None
    except OSError as error:
        raise ValueError(f"{error.strerror}: give the path of a PEM file") from None
    return path


def _folder(path: Path) -> Path | None:
    if str(path).lower() in _YES:
        raise ValueError("give the path of a folder")
    if str(path).lower() in _NO:
        return None
    if (path := expanded(path)).is_file():
        raise ValueError("it is a file: give the path of a folder")
    return path


def _from_text(parse: Callable[[str], object]) -> PlainValidator:
    return PlainValidator(lambda value: parse(str(value)))


Duration = Annotated[float, _from_text(parse_duration)]
DurationOrAuto = Annotated[float | Literal["auto"], _from_text(parse_duration_or_auto)]
Size = Annotated[int, _from_text(parse_size)]
BaseUrl = Annotated[URL, _from_text(parse_base_url)]
Fallbacks = Annotated[tuple[Fallback, ...], _from_text(parse_fallbacks)]
HoldMode = Literal["start", "tools", "all"]
AnyCase = BeforeValidator(lambda value: str(value).lower())


def _profile_defaults(given: dict[str, Any]) -> dict[str, str]:
    defaults = PROFILES.get(str(given.get("profile")).lower(), {})
    with suppress(ValueError):  # The field itself reports a bad URL.
        if is_private(parse_base_url(str(given.get("upstream"))).host or ""):
            # A backup would compete with the first attempt for the same hardware.
            return defaults | {"race_after": "off"}
    return defaults


def _setting(default: str | None, description: str, *, harmless: bool = False, **more: Any) -> Any:
    """Defaults are text, as a user would write them, so that help and docs can show them."""
    return Field(default, description=description, json_schema_extra={"harmless": harmless}, **more)


class Settings(BaseSettings):
    """Every setting, with its default as a user would write it."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, enable_decoding=False)

    upstream: BaseUrl | None = _setting(None, "The base URL that the client used before")
    config: str | None = _setting(
        None, "A TOML file of settings; unset, stallproxy.toml in the user's config folder"
    )
    host: str = _setting("127.0.0.1", "The address to listen on")
    port: int = _setting("8484", "The port to listen on; 0 picks a free one", ge=0, le=65535)
    profile: Annotated[Literal["hosted", "local", "unattended", "agent"], AnyCase] = _setting(
        "hosted",
        "A set of defaults: hosted, local for slow prefill, agent, or unattended",
        harmless=True,
    )
    connect_timeout: Duration = _setting(
        "10s", "The longest wait for DNS, TCP and TLS", harmless=True
    )
    first_timeout: Duration = _setting(
        "5m", "The longest silence before the first content", harmless=True
    )
    gap_timeout: Duration = _setting(
        "3m", "The longest silence after the first content", harmless=True
    )
    progress_timeout: Duration = _setting("15m", "The longest time without content", harmless=True)
    patience: float = _setting(
        "2",
        "Multiplies gap_timeout where healthy models go quiet",
        ge=1,
        allow_inf_nan=False,
        harmless=True,
    )
    heartbeat: Duration = _setting(
        "30s", "The longest that the client hears nothing", harmless=True
    )
    header_wait: Duration = _setting(
        "4m", "The same, before the upstream has answered", harmless=True
    )
    on_fault: Annotated[Literal["frame", "abort"], AnyCase] = _setting(
        "frame", "End a faulty stream with an error frame, or abort the connection", harmless=True
    )
    observe: bool = _setting(
        "false", "Change nothing, and record what would have been cut", harmless=True
    )
    attempts: int = _setting(
        "4", "Upstream requests for one client request; 1 never retries", ge=1, harmless=True
    )
    backoff: Duration = _setting("1s", "The first wait before a retry; it doubles", harmless=True)
    hold: Annotated[HoldMode, AnyCase] = _setting(
        "start",
        "What is kept back so that a retry stays unseen: start, tools or all",
        harmless=True,
    )
    resume: Annotated[Literal["off", "assistant", "vllm", "prefix", "partial"], AnyCase] = _setting(
        "off",
        "How the upstream continues a partial answer: assistant, vllm, prefix or partial",
        harmless=True,
    )
    race_after: DurationOrAuto = _setting(
        "off",
        "After this long without content, or auto, start a backup, which may be billed",
        harmless=True,
    )
    hedge_after: Duration = _setting(
        "off", "With no content by then, race a second attempt", harmless=True
    )
    fallbacks: Fallbacks | None = _setting(
        None, "Upstreams for retries: a JSON list of url, api_key and model", repr=False
    )
    notices: bool = _setting("false", "Show each retry in a chat stream's reasoning", harmless=True)
    mirror_reasoning: bool = _setting(
        "false", "Copy chat's reasoning into reasoning_content", harmless=True
    )
    max_request_size: Size = _setting("128MiB", "The largest request body", harmless=True)
    max_frame_size: Size = _setting("64MiB", "The largest single frame of a stream", harmless=True)
    max_hold_size: Size = _setting(
        "32MiB", "The most that is held back of one stream", harmless=True
    )
    max_buffered: Size = _setting(
        "1GiB", "The memory that request bodies and held frames share", harmless=True
    )
    client_timeout: Duration = _setting(
        "1h", "Drop a client that takes or sends no byte this long", harmless=True
    )
    drain_timeout: Duration = _setting(
        "25s",
        "How long open streams may finish after SIGTERM; off waits for them all",
        harmless=True,
    )
    ca_bundle: Annotated[Path, AfterValidator(_usable_bundle)] | None = _setting(
        None, "A PEM file of certificates to trust beside the system's"
    )
    allowed_hosts: Annotated[tuple[str, ...], _from_text(parse_hosts)] | None = _setting(
        None, "Other names for this proxy, and pages that may use its keys, with commas between"
    )
    token: str | None = _setting(None, "What clients must send as X-Stallproxy-Token", repr=False)
    trail: str | None = _setting(
        None, "The SQLite file of records, or off; unset, a file in the user's state folder"
    )
    retention: Duration = _setting("30d", "How long the trail keeps a record; off is for ever")
    capture: Annotated[Path, AfterValidator(_folder)] | None = _setting(
        None, "A folder for the raw bytes and timing of faulty attempts"
    )
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = _setting(
        "info", "debug, info, warning or error", harmless=True
    )
    log_format: Annotated[Literal["auto", "console", "json"], AnyCase] = _setting(
        "auto", "console, json, or auto for console on a terminal", harmless=True
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `sources` layers the sources itself, to say where a bad value came from.
        return (init_settings,)

    @model_validator(mode="wrap")
    @classmethod
    def _apply_profile(
        cls, given: dict[str, Any], validate: Callable[[dict[str, Any]], "Settings"]
    ) -> "Settings":
        settings = validate(_profile_defaults(given) | given)
        settings.model_fields_set.intersection_update(given)
        return settings

    @property
    def gap(self) -> float:
        """`gap_timeout` as it applies: left at its default, it follows a shorter or off first."""
        if "gap_timeout" in self.model_fields_set:
            return self.gap_timeout
        return OFF if self.first_timeout == OFF else min(self.gap_timeout, self.first_timeout)

    @property
    def trail_path(self) -> Path | None:
        if self.trail is None or self.trail.lower() in _YES:
            return platformdirs.user_state_path("stallproxy", appauthor=False) / "trail.db"
        return None if self.trail.lower() in _NO else expanded(Path(self.trail))


def is_harmless(name: str, value: str) -> bool:
    """Whether a stranger may choose this value: it moves no key or prompt, and deletes nothing."""
    if name in ("trail", "capture") and value.lower() in _NO:
        return True  # It names no file.
    return Settings.model_fields[name].json_schema_extra == {"harmless": True}


def reason(error: ErrorDetails) -> str:
    """Why a value was refused, without pydantic's preamble."""
    if error["type"] == "bool_parsing":
        return "write true or false"
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
