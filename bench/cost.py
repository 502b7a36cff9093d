"""What relaying costs, beside nginx, and HAProxy and LiteLLM where they are installed.

The proxy under test has one core, and the origin and clients another. Figures are medians over the
rounds, in which the proxies take turns.
"""

import argparse
import asyncio
import os
import re
import shutil
import statistics
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from time import monotonic, perf_counter

from yarl import URL

from bench.rig import Running, free_port, launched, own_core, percentile, server_tls, stallproxy
from bench.wire import ARGUMENTS, KEY, TEXT, Bench, request
from stallproxy.cli import loop

Launcher = Callable[[int], AbstractAsyncContextManager[Running]]
Figures = dict[str, float]

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 10000; }
http {
  access_log off; client_max_body_size 8m; client_body_buffer_size 2m; keepalive_requests 9999;
  upstream origin { server 127.0.0.1:ORIGIN; keepalive 8; }
  server {
    listen 127.0.0.1:PORT backlog=4096;
    location / {
      proxy_pass SCHEME://origin; proxy_buffering off;
      proxy_http_version 1.1; proxy_set_header Connection "";
    }
  }
}
"""
HAPROXY = """
global
  maxconn 5000
  nbthread 1
listen relay
  mode http
  option http-no-delay
  timeout connect 5s
  timeout client 5m
  timeout server 5m
  bind 127.0.0.1:PORT
  server origin 127.0.0.1:ORIGIN SSL_OPTIONS
"""
LITELLM = """
general_settings: {master_key: KEY}
model_list:
  - model_name: m
    litellm_params: {model: openai/m, api_base: "SCHEME://127.0.0.1:ORIGIN/v1", api_key: dummy}
""".replace("KEY", KEY)
OTHERS = {
    "nginx": ("nginx -p . -c config -e stderr", NGINX),
    "haproxy": ("haproxy -db -f config", HAPROXY),
    "litellm": (
        "env LITELLM_LOCAL_MODEL_COST_MAP=True SSL_VERIFY=False "
        "litellm -c config --host 127.0.0.1 --port PORT",
        LITELLM,
    ),
}
LIGHTER = {"litellm": 1 / 16}
"""The share of the streams, for a proxy that one core could not carry at the full load."""
_RECORDS_WRITTEN = 0.5


def launcher(name: str, core: list[str], tls: bool) -> Launcher:
    def launch(origin: int) -> AbstractAsyncContextManager[Running]:
        scheme, port = "https" if tls else "http", free_port()
        if name == "stallproxy":
            return stallproxy(URL(f"{scheme}://127.0.0.1:{origin}"), prefix=core)
        values = {"ORIGIN": origin, "PORT": port, "SCHEME": scheme}
        values["SSL_OPTIONS"] = "ssl verify none" * tls
        command, config = (
            re.sub("|".join(values), lambda found: str(values[found[0]]), text)
            for text in OTHERS[name]
        )
        return launched([*core, *command.split()], port, {"config": config})

    return launch


async def first_token(bench: Bench, port: int, size: int, times: int) -> float:
    """The median wait, in requests one after another on one connection."""
    reader, asking, waits = await bench.connect(port), request(size), []
    for _ in range(times):
        count, began = len(bench.delays), perf_counter()
        reader.transport.write(asking)
        await bench.received(count + 1)
        waits.append(reader.heard_at - began)
        bench.streams.pop().finish()
        while not reader.finished:
            await asyncio.sleep(0.002)
        await asyncio.sleep(0.002)
    return statistics.median(waits)


async def short_request(bench: Bench, proxy: Running, clients: int = 4, each: int = 150) -> float:
    """The CPU time for a request of 2 KB and a stream of ten events, with its record."""
    await asyncio.sleep(_RECORDS_WRITTEN)
    before = proxy.cpu_seconds
    await asyncio.gather(*(bench.ask_in_turn(proxy.url.port or 0, each) for _ in range(clients)))
    await asyncio.sleep(_RECORDS_WRITTEN)
    return (proxy.cpu_seconds - before) / (clients * each)


async def measure(
    origin: Bench, launch: Launcher, streams: int, rate: float, seconds: float
) -> Figures:
    async with origin as bench, launch(bench.port) as proxy:
        port = proxy.url.port or 0
        await first_token(bench, port, 2000, times=1)
        start = monotonic() - proxy.began
        await asyncio.sleep(0.3)
        idle = proxy.memory_kib
        await bench.open(port, streams)
        before = proxy.cpu_seconds
        events = await bench.pace(bench.streams, rate, seconds)
        figures = {
            "CPU for each event, µs": (proxy.cpu_seconds - before) / events * 1e6,
            "p50 delay, ms": percentile(bench.delays, 0.5) * 1000,
            "p99 delay, ms": percentile(bench.delays, 0.99) * 1000,
            "Memory for each stream, KiB": (proxy.memory_kib - idle) / streams,
            "Idle memory, MiB": idle / 1024,
            "Start to first request served, s": start,
        }
        await bench.lengthen(100_000)
        figures["Memory after 100,000 characters, KiB"] = (proxy.memory_kib - idle) / streams
        for label, size, times in (("2 KB", 2000, 100), ("1 MB", 10**6, 20)):
            waits = [await first_token(bench, at, size, times) for at in (port, bench.port)]
            figures[f"Added before the first token, {label}, ms"] = (waits[0] - waits[1]) * 1000
        figures["CPU for each short request, µs"] = await short_request(bench, proxy) * 1e6
        return figures


def compare(
    loads: dict[str, tuple[Launcher, int, float, float]], origin: Callable[[], Bench], rounds: int
) -> None:
    runs: dict[str, list[Figures]] = {name: [] for name in loads}
    for _ in range(rounds):
        for name, load in loads.items():
            runs[name].append(loop.run(measure(origin(), *load)))
    print(f"\n| | {' | '.join(loads)} |\n|---|{'---|' * len(loads)}")
    for label in next(iter(runs.values()))[0]:
        medians = [statistics.median(run[label] for run in each) for each in runs.values()]
        print(f"| {label} | {' | '.join(f'{value:.3g}' for value in medians)} |")


def main(streams: int, rate: float, seconds: float, rounds: int, tls: bool, calls: bool) -> None:
    os.environ["PATH"] += ":/usr/sbin"
    if not shutil.which("nginx"):
        raise SystemExit("install nginx: it is the yardstick")
    core, names = own_core(), ["stallproxy", *filter(shutil.which, OTHERS)]
    counts = {name: round(streams * LIGHTER.get(name, 1)) for name in names}
    origin = partial(Bench, server_tls() if tls else None, ARGUMENTS if calls else TEXT)
    compare(
        {
            f"{name} ({n} streams)": (launcher(name, core, tls), n, rate, seconds)
            for name, n in counts.items()
        },
        origin,
        rounds,
    )
    ours = launcher("stallproxy", core, tls)
    scaled = {
        "stallproxy": (ours, streams, rate, seconds),
        "10 times the streams": (ours, streams * 10, rate / 10, seconds),
        "10 times the length": (ours, streams, rate, seconds * 10),
    }
    compare(scaled, origin, min(rounds, 3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=400)
    parser.add_argument("--rate", type=float, default=25, help="events a second on each stream")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tls", action="store_true", help="the upstream speaks TLS")
    parser.add_argument("--calls", action="store_true", help="every event is tool arguments")
    main(**vars(parser.parse_args()))
