"""How long `stallproxy report` takes over a million records."""

import argparse
import random
import statistics
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic

from bench.rig import STALLPROXY
from stallproxy.config.units import OFF
from stallproxy.trail.record import Outcome, Record, Try, stamp
from stallproxy.trail.store import Writer

BATCH = 10_000


def made_up(rng: random.Random, moment: datetime) -> Record:
    """Three upstreams, four models, three clients, and a fault in one request of ten."""
    upstream, wait = f"https://api{rng.randrange(3)}.example/v1", int(rng.lognormvariate(7, 1))
    faults = [rng.choice(["stalled", "empty"])] * (rng.random() < 0.1)
    tries = tuple(
        Try(
            upstream=upstream,
            status=200,
            fault=fault,
            mid_answer=fault == "stalled",
            start_ms=0,
            first_content_ms=wait,
            duration_ms=9000,
        )
        for fault in [*faults, None]
    )
    return Record(
        request_id=rng.randbytes(8).hex(),
        time=stamp(moment),
        dialect="chat",
        path="/v1/chat/completions",
        model=f"model-{rng.randrange(4)}",
        upstream=upstream,
        status=200,
        outcome=Outcome.RECOVERED if faults else Outcome.OK,
        fault=tries[0].fault,
        attempts=len(tries),
        tries=tries,
        first_content_ms=wait,
        longest_gap_ms=int(rng.lognormvariate(5, 1)),
        duration_ms=9000,
        client=rng.choice(["claude", "codex", None]),
        stall_ms=8000 if "stalled" in faults else None,
    )


def main(count: int) -> None:
    rng, now = random.Random(1), datetime.now(UTC)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trail.db")
        with closing(Writer(path, OFF)) as writer:
            for first in range(0, count, BATCH):
                ages = (30 * (1 - at / count) for at in range(first, min(first + BATCH, count)))
                writer.write([made_up(rng, now - timedelta(days=age)) for age in ages])
        print(f"{count:,} records, {path.stat().st_size / count:.0f} bytes each")
        for flags in ([], ["--since=7d"]):
            times = []
            for _ in range(3):
                began = monotonic()
                argv = [*STALLPROXY, "report", f"--trail={path}", *flags]
                page = subprocess.run(argv, cwd=folder, env={}, check=True, capture_output=True)
                times.append(monotonic() - began)
            summed = page.stdout.split()[0].decode()
            print(
                f"report {' '.join(flags)}: {summed} requests in {statistics.median(times):.2f} s"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    main(parser.parse_args().records)
