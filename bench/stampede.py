"""A thousand streams stall at the same moment, beside healthy ones.

Such a burst is the worst case for a timeout's lag, since healthy streams are served first.
"""

import argparse
import asyncio

from yarl import URL

from bench.rig import own_core, percentile, stallproxy, verdict
from bench.wire import Bench
from stallproxy.cli import loop

GAP = 8.0
HEALTHY, RATE = 100, 25


async def main(count: int) -> None:
    core = own_core()
    async with Bench() as bench:
        origin = URL(f"http://127.0.0.1:{bench.port}")
        async with stallproxy(origin, prefix=core, gap_timeout=f"{GAP}s") as proxy:
            await bench.open(proxy.url.port or 0, count)
            stalling, waiting = bench.streams[:], bench.readers[:]
            await bench.open(proxy.url.port or 0, HEALTHY)
            for stream in stalling:
                stream.emit()
            await bench.received(2 * count + HEALTHY)
            healthy = bench.streams[count:]
            await bench.pace(healthy, RATE, GAP - 0.5)
            await bench.pace(healthy, RATE, 2)
            await asyncio.sleep(0.5)
            # From when the origin sent its last event, so that relaying that counts as lag too.
            lags = [each.failed_at - each.sent_at - GAP for each in waiting if each.failed_at]
            print(f"{len(lags)} of {count} stalls reported; {proxy.sockets} sockets still open")
            for name, values in (("lag past the deadline", lags), ("healthy delay", bench.delays)):
                shown = (f"p{n} {percentile(values, n / 100) * 1000:.1f} ms" for n in (50, 99, 100))
                print(f"{name}: {', '.join(shown)}")
            verdict(
                {
                    "every stall was reported": len(lags) == count,
                    "none came early": min(lags) >= 0,
                    "no healthy stream was cut": not any(
                        r.failed_at for r in bench.readers[count:]
                    ),
                }
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    loop.run(main(parser.parse_args().streams))
