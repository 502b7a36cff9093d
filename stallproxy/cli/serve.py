"""A reverse proxy that ends every LLM stream in a whole answer or an error the SDK reports."""

import argparse
import asyncio
import os
from contextlib import suppress
from pathlib import Path

import structlog
from yarl import URL

from stallproxy import __version__
from stallproxy.cli import loop
from stallproxy.config.addresses import is_loopback
from stallproxy.config.settings import Settings
from stallproxy.config.sources import add_flags, gather
from stallproxy.config.units import OFF, format_duration
from stallproxy.server.proxy import Proxy
from stallproxy.server.routes import PREFIX
from stallproxy.trail.log import Log, log_record
from stallproxy.upstream.forwarding import public


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    given = gather(arguments, os.environ, Path(".env"))
    settings = given.settings()
    log = Log(level=settings.log_level, style=settings.log_format)
    for warning in given.warnings:
        structlog.get_logger().warning(warning)
    try:
        loop.run(_serve(settings, log))
    finally:
        log.close()
    return 0


async def _serve(settings: Settings, log: Log) -> None:
    proxy = Proxy(settings, on_record=log_record, environ=os.environ, log=log.outbox)
    stopping = asyncio.Event()
    loop.on_stop_signal(lambda: proxy.interrupt() if stopping.is_set() else stopping.set())
    try:
        url = await proxy.start()
        with suppress(OSError):  # nobody reads it, which is no reason not to serve
            print(banner(settings, url), flush=True)
        if is_loopback(settings.upstream.host or "") and settings.upstream.port == url.port:
            event = "upstream looks like this proxy itself: set it to the provider's base URL"
            structlog.get_logger().warning(event)
        await stopping.wait()
        structlog.get_logger().info("draining; signal again to end open streams now")
    finally:
        await proxy.stop()


def racing_notice(settings: Settings) -> str:
    """Empty if nothing is raced."""
    after = settings.race_after
    if after == OFF or settings.observe or settings.attempts == 1:
        return ""
    shown = after if after == "auto" else format_duration(after)
    return f"racing is on (race_after {shown}), and backups may be billed"


def banner(settings: Settings, url: URL) -> str:
    gap = format_duration(settings.gap)
    if settings.gap != settings.gap_timeout:
        gap += " (follows first_timeout; set it to change that)"
    fallbacks = "".join(f", then {public(each.url)}" for each in settings.fallbacks or ())
    retries = f"attempts {settings.attempts}, hold {settings.hold}"
    if racing := racing_notice(settings):
        retries += f", {racing}"
    token = ", token required" if settings.token else ""
    return (
        f"stallproxy {__version__}\n"
        f"  OPENAI_BASE_URL={url}/v1\n"
        f"  leads to {public(settings.upstream)}{fallbacks}\n"
        f"  first_timeout {format_duration(settings.first_timeout)}, gap_timeout {gap}, "
        f"patience {settings.patience:g}, "
        f"progress_timeout {format_duration(settings.progress_timeout)}\n"
        f"  {'observing only: nothing is cut or retried' if settings.observe else retries}{token}\n"
        f"  status at {url}{PREFIX}, trail {settings.trail_path or 'off'}"
    )
