from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from stallproxy.trail.record import Outcome, Record, Try, stamp


def tried(fault=None, upstream="http://a", race=None, **fields):
    usual = {"status": 200, "mid_answer": False, "backup": race is not None}
    usual |= {"start_ms": 0, "first_content_ms": None, "duration_ms": 5}
    return Try(upstream=upstream, fault=fault, race=race, **usual | fields)


def record(*tries, days_ago=0, **fields):
    usual = {"request_id": "id", "dialect": "chat", "path": "/p", "model": "m", "status": 200}
    usual |= {"upstream": "http://a", "outcome": Outcome.OK, "duration_ms": 9}
    usual["fault"] = next((each.fault for each in reversed(tries) if each.fault), None)
    time = stamp(datetime.now(UTC) - timedelta(days=days_ago))
    return Record(time=time, tries=tries or (tried(),), attempts=len(tries) or 1, **usual | fields)


def served(**fields):
    return replace(record(restart="served", **fields), tries=(), attempts=0)
