"""What racing gains and costs, on the simulator. The silences are assumed, not measured.

An agent that asks again after our error takes its turns one after another, under `hold=tools`.
Each attempt draws its waits afresh, which is the hard case: a slow healthy stream often meets a
faster backup.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from math import log
from random import Random
from statistics import median, quantiles
from typing import Final

import structlog

from bench.simulator.world import UPSTREAM, Event, Socket, Wire, World
from stallproxy.config.policy import Policy, policy_of
from stallproxy.config.settings import Settings
from stallproxy.mock.samples import PATHS, SAMPLES, chat_chunk
from stallproxy.mock.server import Then, head
from stallproxy.upstream.routing import Router

STALL_RATE: Final = 0.07
AGENT_TRIES: Final = 5
SETTINGS: Final[dict[str, dict[str, object]]] = {
    "racing off": {},
    "30 s timeout": {"first_timeout": "30s", "gap_timeout": "30s", "patience": 1},
    "auto": {"race_after": "auto"},
}
REQUEST: Final = {"model": "m", "stream": True, "messages": [], "tools": [{"type": "function"}]}
THOUGHT, TEXT = chat_chunk({"reasoning": "Hm"}), chat_chunk({"content": "Hi"})
CALL: Final = chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]})
SAMPLE: Final = SAMPLES["chat"](["Hi"])

Stream = list[tuple[float, bytes]]
"""Each frame of content, with the wait before it."""


def wait(dice: Random, typical: float, spread: float, longest: float) -> float:
    return min(dice.lognormvariate(log(typical), spread), longest)


def flow(dice: Random, frame: bytes, count: int) -> Stream:
    return [(wait(dice, 0.3, 0.8, 20), frame) for _ in range(count)]


def steady(dice: Random) -> Stream:
    return [(wait(dice, 1, 0.6, 20), THOUGHT), *flow(dice, THOUGHT, 9), *flow(dice, TEXT, 10)]


def thinking(dice: Random) -> Stream:
    thoughts = [(wait(dice, 12, 0.8, 170), THOUGHT) for _ in range(5)]
    return [*thoughts, *flow(dice, TEXT, 10)]


def buffering(dice: Random) -> Stream:
    return [(wait(dice, 2, 0.6, 20), TEXT), *flow(dice, TEXT, 9), (wait(dice, 25, 1.1, 330), CALL)]


MODELS: Final = {"fast and steady": steady, "long thinking": thinking, "buffered calls": buffering}


@dataclass
class Tally:
    added: list[float] = field(default_factory=list)
    raced_after: list[float] = field(default_factory=list)
    healthy: int = 0
    harmed: int = 0
    lost: int = 0
    requests: int = 0
    wasted: list[bool] = field(default_factory=list)
    """For each of the agent's requests, whether it had a backup that did not reach the client."""


def take_turn(
    model: Callable[[Random], Stream], seed: int, policy: Policy, router: Router, tally: Tally
) -> None:
    dice, drawn = Random(seed), list[tuple[Stream, int | None]]()

    def upstream(socket: Socket) -> list[Event]:
        stream = model(dice)
        stall_at = dice.randrange(len(stream)) if dice.random() < STALL_RATE else None
        drawn.append((stream, stall_at))
        body = [event for step in stream[:stall_at] for event in step]
        end: list[Event] = [*SAMPLE.closing, Wire.END] if stall_at is None else [Then.FREEZE]
        return [Wire.CONNECTED, head(), *SAMPLE.opening, *body, *end]

    worlds: list[World] = []
    while not worlds or (worlds[-1].relay.told and len(worlds) < AGENT_TRIES):
        now = worlds[-1].now if worlds else seed * 3600.0
        world = World(
            PATHS["chat"], REQUEST, policy, upstream, user_agent="pi/1", router=router, now=now
        )
        world.run()
        worlds.append(world)
        tally.requests += len(world.sockets)
        tally.wasted.append(not all(map(world.relay.attempts.is_counted, world.relay.attempts)))
    tally.lost += bool(worlds[-1].relay.told)
    (stream, stall_at), first = drawn[0], worlds[0]
    if stall_at is None:
        tally.healthy += 1
        tally.harmed += (
            bool(first.relay.told) or first.relay.attempts.leader is not first.sockets[0].attempt
        )
        return
    tally.added.append(worlds[-1].now - first.began - sum(seconds for seconds, _ in stream))
    silent_from = first.began + sum(seconds for seconds, _ in stream[:stall_at])
    backups = [at for at, event, _ in first.logs if event == "backup" and at >= silent_from]
    tally.raced_after.append(backups[0] - silent_from if backups else float("inf"))


def main(turns: int) -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    columns = "Model | Setting | A stall adds, median | p90 | Healthy streams cut or restarted"
    print(f"| {columns} | Turns lost | Extra requests |\n|{'---|' * 7}")
    notes = []
    for name, model in MODELS.items():
        for label, values in SETTINGS.items():
            settings = Settings.model_validate({"upstream": UPSTREAM.url, "hold": "tools"} | values)
            policy, router, tally = policy_of(settings), Router(), Tally()
            for seed in range(turns):
                take_turn(model, seed, policy, router, tally)
            print(
                f"| {name} | {label} | {median(tally.added):.0f} s"
                f" | {quantiles(tally.added, n=10)[-1]:.0f} s | {tally.harmed / tally.healthy:.1%}"
                f" | {tally.lost / turns:.1%} | {tally.requests / turns - 1:.1%} |"
            )
        worst = max(sum(tally.wasted[at : at + 100]) for at in range(len(tally.wasted)))
        notes.append(
            f"{name}, auto: a stall is raced after {median(tally.raced_after):.0f} s at the median,"
            f" and at most {worst} of 100 requests in a row had a backup that was not used."
        )
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.racing", description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000, help="for each model and setting")
    main(parser.parse_args().turns)
