"""How many answers arrive whole under two mixes of faults that were reported from the field."""

import argparse
import asyncio
import json
import random
from collections import Counter
from collections.abc import Iterable

import aiohttp
from yarl import URL

from bench.rig import stallproxy
from stallproxy.cli import loop
from stallproxy.mock.client import Got, ask
from stallproxy.mock.faults import script
from stallproxy.mock.samples import SAMPLES, WORDS
from stallproxy.mock.server import Mock, Step, Visit

MIXES = {"stall": 0.07, "empty": 0.56}
SHORT = {"first_timeout": "1s", "gap_timeout": "500ms", "backoff": "10ms"}
SETUPS = {"no proxy": None, "defaults": "hosted", "unattended": "unattended"}
AT_ONCE = 50
GIVE_UP = 8.0


class Provider:
    """Each try's luck hangs on the seed, the request and the try, never on the timing."""

    def __init__(self, fault: str, seed: int) -> None:
        self.tries: Counter[str] = Counter()
        self._fault, self._seed = fault, seed
        self._sample = SAMPLES["chat"](WORDS)

    def __call__(self, visit: Visit) -> Iterable[Step]:
        request = json.loads(visit.body)["model"]
        self.tries[request] += 1
        luck = random.Random(f"{self._seed} {request} {self.tries[request]}").random()
        return script(self._fault if luck < MIXES[self._fault] else "healthy", self._sample, 0.002)


async def send(base: URL, count: int) -> Counter[Got]:
    numbers, results = iter(range(count)), Counter[Got]()

    async def client(session: aiohttp.ClientSession) -> None:
        for number in numbers:
            result = await ask(session, base, str(number), give_up=GIVE_UP)
            results[result.got] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(AT_ONCE)))
    return results


async def main(count: int, seed: int) -> None:
    print("| Mix | Through | Whole | Error | Silently wrong | Hung | Upstream requests |")
    for fault, share in MIXES.items():
        for name, profile in SETUPS.items():
            mock = Mock(provider := Provider(fault, seed))
            url = await mock.start()
            if profile is None:
                got = await send(url, count)
            else:
                async with stallproxy(url, prefix=(), profile=profile, **SHORT) as proxy:
                    got = await send(proxy.url, count)
            await mock.stop()
            print(
                f"| {share:.0%} {fault} | {name} | {got[Got.WHOLE] / count:.2%} | {got[Got.ERROR]} "
                f"| {got[Got.HALF] + got[Got.NOTHING]} | {got[Got.HANG]} "
                f"| {provider.tries.total()} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    loop.run(main(arguments.requests, arguments.seed))
