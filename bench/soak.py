"""Every fault, dialect and hold mode at once, with slow readers and clients that leave."""

import argparse
import asyncio
import random
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from time import monotonic

import aiohttp
from yarl import URL

from bench.rig import Running, server_tls, stallproxy, verdict
from stallproxy.cli import loop
from stallproxy.dialects import eventstream
from stallproxy.mock.faults import FAULTS, script
from stallproxy.mock.samples import DONE, PATHS, SAMPLES, WORDS, Sample
from stallproxy.mock.server import Mock, Step, Visit
from stallproxy.relay.heartbeats import STAND_IN_AFTER
from stallproxy.trail import store

AT_ONCE = 200
TIMEOUT = 3.0
"""It covers connecting, which takes over a second once the soak saturates a slow core."""
SETTINGS = {
    "first_timeout": f"{TIMEOUT}s",
    "gap_timeout": f"{TIMEOUT}s",
    "progress_timeout": f"{2 * TIMEOUT}s",
    "heartbeat": f"{1.5 * TIMEOUT}s",
    "backoff": "50ms",
}
HANG = 20 * TIMEOUT
READERS = {"prompt": 84.5, "slow": 0.5, "leaves in upload": 3, "leaves at once": 3}
READERS |= {"leaves at the first byte": 3, "leaves later": 6}
REAL_FAULTS = [name for name in FAULTS if name not in ("healthy", "slow", "long-think")]
_HEARTBEAT = re.compile(
    rb': stallproxy\n|event: ping\ndata: {"type":"ping"}|'
    rb'data: [^\n]{,300}"delta":{},"finish_reason":null}]}|' + re.escape(eventstream.HEARTBEAT)
)


def without_heartbeats(body: bytes) -> bytes:
    """Without blanks too, since they are the heartbeats of Gemini and Ollama."""
    return b"".join(_HEARTBEAT.sub(b"", body).split())


@cache
def sample_of(dialect: str, large: bool) -> Sample:
    """A large answer is more than the sockets hold, so a slow reader stops the proxy's reading."""
    if not large or dialect == "agui_protobuf":
        return SAMPLES[dialect](WORDS)
    rng = random.Random(0)  # one letter repeated would be a loop
    return SAMPLES[dialect]([rng.randbytes(25_000).hex() for _ in range(100)])


@dataclass
class Case:
    number: int
    dialect: str
    hold: str
    reader: str
    faults: list[str]
    """For the first tries. The rest are healthy."""
    delay: float
    visited: asyncio.Event = field(default_factory=asyncio.Event)
    tries: int = 0

    @classmethod
    def drawn(cls, seed: int, number: int) -> "Case":
        rng = random.Random(f"{seed} {number}")
        (reader,) = rng.choices(list(READERS), list(READERS.values()))
        faults = rng.choices(REAL_FAULTS, k=rng.choice([0, 0, 0, 0, 0, 1, 1, 2, 4]))
        dialect, hold = rng.choice(list(PATHS)), rng.choice(["start", "tools", "all"])
        return cls(number, dialect, hold, reader, faults, rng.random() ** 3 * 2 * TIMEOUT)

    @property
    def path(self) -> str:
        return f"/{self.number}{PATHS[self.dialect]}"

    @property
    def sample(self) -> Sample:
        return sample_of(self.dialect, self.reader == "slow")

    def judge(self, status: int, body: bytes, seconds: float) -> str:
        sample = self.sample
        whole = b"".join([*sample.opening, *sample.content, *sample.closing])
        was_held_long = seconds >= STAND_IN_AFTER
        if was_held_long and without_heartbeats(body) == without_heartbeats(whole):
            return "recovered" if self.faults else "healthy"
        if not self.faults:
            return "healthy" if body == whole else "BAD: a healthy stream was cut or changed"
        if body.endswith(whole) and body.count(sample.content[0]) == whole.count(sample.content[0]):
            return "recovered"
        in_reasoning = any(fault.endswith("-in-reasoning") for fault in self.faults)
        is_spliced = self.dialect == "chat" and in_reasoning
        if is_spliced and body.endswith(DONE):  # its chunks were rewritten, so its text is compared
            text = b"".join(re.findall(rb'"content":"(.*?)"', body))
            if text == b"".join(re.findall(rb'"content":"(.*?)"', whole)):
                return "recovered"
        says_so = (sample.error and sample.error in body) or b"malformed_" in body.lower()
        if status >= 400 or b"stallproxy: " in body or says_so:
            return "error"
        cannot_tell = self.dialect in ("plain", "agui_protobuf")
        return "ended, in a dialect with no finish" if cannot_tell else "BAD: silently wrong"


class Soak:
    def __init__(self, seed: int) -> None:
        self.results: Counter[str] = Counter()
        self.longest_pause = 0.0
        """Of this process. One as long as a timeout turns healthy streams into real stalls."""
        self._seed = seed
        self._open: dict[int, Case] = {}

    def upstream(self, visit: Visit) -> Iterable[Step]:
        case = self._open.get(int(visit.http.path.split("/")[1]))
        if case is None:  # its client has just left
            return script("no-headers", sample_of("chat", False))
        case.visited.set()
        case.tries += 1
        fault = [*case.faults, "healthy"][min(case.tries - 1, len(case.faults))]
        return script(fault, case.sample, pace=0.002)

    async def run(self, base: URL, numbers: range) -> None:
        queue = iter(numbers)

        async def client(session: aiohttp.ClientSession, delay: float) -> None:
            await asyncio.sleep(delay)
            for number in queue:
                case = self._open[number] = Case.drawn(self._seed, number)
                try:
                    async with asyncio.timeout(HANG):
                        result = await _play(session, base, case)
                except (TimeoutError, aiohttp.ClientError) as error:
                    result = f"BAD: {type(error).__name__}"
                if result.startswith("BAD"):
                    print(result, case)
                self.results[result] += 1
                del self._open[number]

        watching = asyncio.create_task(self._watch_pauses())
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            # If all began at once, the last would time out in the queue of the mock's handshakes.
            starts = (2 * TIMEOUT * n / AT_ONCE for n in range(AT_ONCE))
            await asyncio.gather(*(client(session, delay) for delay in starts))
        watching.cancel()

    async def _watch_pauses(self) -> None:
        while True:
            due = monotonic() + 0.05
            await asyncio.sleep(0.05)
            self.longest_pause = max(self.longest_pause, monotonic() - due)


async def _play(session: aiohttp.ClientSession, base: URL, case: Case) -> str:
    if case.reader == "leaves in upload":
        reader, writer = await asyncio.open_connection(base.host, base.port)
        lines = [f"POST {case.path} HTTP/1.1", "Host: localhost", "Content-Length: 99999"]
        writer.write("\r\n".join([*lines, "Expect: 100-continue", "", "{"]).encode())
        await reader.readline()
        writer.transport.abort()
        return "left"
    asking = asyncio.create_task(_ask(session, base, case))
    try:
        if case.reader not in ("leaves at once", "leaves later"):
            return await asking
        await case.visited.wait()
        await asyncio.wait([asking], timeout=case.delay if case.reader == "leaves later" else 0)
        return asking.result() if asking.done() else "left"
    finally:
        asking.cancel()


async def _ask(session: aiohttp.ClientSession, base: URL, case: Case) -> str:
    run = {"threadId": "t", "runId": "r"} if case.dialect == "agui" else {}
    headers = {"X-Stallproxy-Hold": case.hold, "Accept": case.sample.media_type}
    body = {"model": "m", "stream": True, **run}
    began = monotonic()
    async with session.post(f"{base}{case.path}", json=body, headers=headers) as response:
        if case.reader == "leaves at the first byte":
            response.close()
            return "left"
        if case.reader == "slow":
            await asyncio.sleep(3 * TIMEOUT)
        answer = await response.read()
        result = case.judge(response.status, answer, monotonic() - began)
        if result.startswith("BAD"):
            print(response.status, answer[-400:])
        return result


async def at_rest(proxy: Running) -> dict[str, int]:
    await asyncio.sleep(16)  # until pooled connections have idled out
    sockets = proxy.sockets
    async with aiohttp.request("GET", proxy.url / "_stallproxy/metrics") as response:
        gauges = dict(re.findall(r"^stallproxy_(\w+) (\d+)", await response.text(), re.MULTILINE))
    return {"sockets": sockets, "memory_kib": proxy.memory_kib} | {
        name: int(value) for name, value in gauges.items()
    }


async def main(count: int, seed: int, tls: bool) -> None:
    soak, began = Soak(seed), monotonic()
    mock = Mock(soak.upstream)
    origin = await mock.start(tls=server_tls() if tls else None)
    async with stallproxy(origin, prefix=(), trail="trail.db", **SETTINGS) as proxy:
        await soak.run(proxy.url, range(count // 10))
        warm = await at_rest(proxy)
        await soak.run(proxy.url, range(count // 10, count))
        end = await at_rest(proxy)
        with store.reading(proxy.folder / "trail.db") as database:
            recorded = sorted(
                int(each["path"].split("/")[1]) for each in store.records(database, "")
            )
        errors = re.findall(r'.*"level": "error".*', (proxy.folder / "log").read_text())
    await mock.stop()
    print(f"{count:,} requests in {monotonic() - began:.0f} s: {dict(soak.results)}")
    print(f"the upstream's own longest pause: {soak.longest_pause:.2f} s")
    print(f"after warm-up: {warm}\nat the end:    {end}", *errors[:3], sep="\n")
    grown = end.pop("memory_kib") / warm.pop("memory_kib")
    verdict(
        {
            "none hung, was harmed or was silently wrong": "BAD" not in str(soak.results),
            "each has exactly one record": recorded == list(range(count)),
            "the proxy logged no error": not errors,
            "sockets, tasks and buffers are back where they were": end == warm,
            "memory is within a tenth of where it was": grown < 1.1,
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tls", action="store_true", help="the upstream speaks TLS")
    arguments = parser.parse_args()
    loop.run(main(arguments.requests, arguments.seed, arguments.tls))
