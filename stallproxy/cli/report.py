"""Sum up the trail: outcomes, faults and waits for each upstream, model and client."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from stallproxy.config.settings import SettingsError
from stallproxy.config.sources import add_flags, gather
from stallproxy.config.units import OFF, parse_duration
from stallproxy.trail import store
from stallproxy.trail.record import printable, stamp
from stallproxy.trail.summary import ENOUGH, Group, Spread, Stalls, Summary, Sums, summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", default="off", metavar="DURATION", help="only the last 7d, say")
    parser.add_argument("--json", action="store_true", help="for programs")
    parser.add_argument("--requests", action="store_true", help="each record, oldest first")
    add_flags(parser, ["trail", "config"])


def main(arguments: argparse.Namespace) -> int:
    given = gather(arguments, os.environ, Path(".env"))
    given.print_warnings()
    path = given.only("trail").trail_path
    if path is None:
        raise SettingsError("trail: it is off, so there is nothing to report: pass --trail FILE")
    since = _since(arguments.since)
    lines: Iterable[str]
    try:
        with store.reading(path) as database:
            if arguments.requests:
                lines = map(json.dumps if arguments.json else _line, store.records(database, since))
            elif arguments.json:
                lines = [json.dumps(msgspec.to_builtins(summarise(database, since)), indent=2)]
            else:
                lines = _page(summarise(database, since), path)
            _print(lines)
    except store.TrailError as error:
        print(f"stallproxy: {error}", file=sys.stderr)
        return 1
    return 0


def _since(text: str) -> str:
    try:
        span = parse_duration(text)
    except ValueError as error:
        raise SettingsError(f"--since: {error}") from None
    return "" if span == OFF else stamp(datetime.fromtimestamp(max(time.time() - span, 0), UTC))


def _print(lines: Iterable[str]) -> None:
    try:
        for line in lines:
            print(line.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _line(record: dict[str, Any]) -> str:
    when, took = record["time"][:19], _time(record["duration_ms"])
    ending = f"{record['status'] or '-':3}  {record['outcome']:11}  {record['fault'] or '-':14}"
    return printable(
        f"{when}Z  {record['request_id']}  {ending}  {took:>7}  {record['model'] or '-'}"
    )


def _page(summary: Summary, path: Path) -> Iterable[str]:
    span = f" since {summary.since[:16]}Z" if summary.since else ""
    yield f"{_count(sum(group.requests for group in summary.groups), 'request')} in {path}{span}"
    for group in summary.groups:
        title = f"{group.model or '(no model)'} at {group.upstream or '(not forwarded)'}"
        yield from _block(title, _sums(group) | _faults_and_waits(group))
    if any(each.client for each in summary.clients):  # or the one block would tell nothing new
        for each in summary.clients:
            yield from _block(f"from {each.client or 'other clients'}", _sums(each))


def _block(title: str, rows: dict[str, str]) -> Iterable[str]:
    yield ""
    yield printable(title)
    yield from (f"  {name:20}{value}" for name, value in rows.items() if value)


def _sums(sums: Sums) -> dict[str, str]:
    return {
        "requests": _total(sums.outcomes),
        "waited in stalls": _stalls(sums.stalls),
        "backups": _total(sums.backups),
    }


def _faults_and_waits(group: Group) -> dict[str, str]:
    return {
        "never answered": _tally(group.never_answered),
        "died in mid-answer": _tally(group.died_mid_answer),
        "first content": _spread(group.first_content_ms),
        "longest gap": _spread(group.longest_gap_ms),
        "suggested": _suggestion(group) if group.model or group.healthy_streams else "",
    }


def _stalls(stalls: Stalls) -> str:
    if not stalls.requests:
        return ""
    longest = f", the longest {_time(stalls.longest_ms)}" if stalls.requests > 1 else ""
    return f"{_time(stalls.total_ms)} in {_count(stalls.requests, 'request')}{longest}"


def _suggestion(group: Group) -> str:
    basis = _count(group.healthy_streams, "healthy stream")
    if group.suggested is None:
        return f"nothing: too few to go by ({basis} of the {ENOUGH} needed)"
    first, gap = group.suggested.first_timeout, group.suggested.gap_timeout
    return f"--first-timeout {first} --gap-timeout {gap} (from {basis})"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _total(counts: Mapping[str, int]) -> str:
    return f"{sum(counts.values()):,}: {_tally(counts)}" if counts else ""


def _tally(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in ordered)


def _spread(spread: Spread | None) -> str:
    ranks = msgspec.structs.asdict(spread) if spread else {}
    return "".join(f"{name} {_time(millis):10}" for name, millis in ranks.items()).rstrip()


def _time(millis: int) -> str:
    if millis < 120_000:
        return f"{millis}ms" if millis < 1000 else f"{millis / 1000:.1f}s"
    minutes, seconds = divmod(round(millis / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
