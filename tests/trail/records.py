from datetime import UTC, datetime, timedelta

from stallproxy.trail.record import Outcome, Record, Try, stamp


def tried(fault=None, upstream="http://a", mid_answer=False, race=None):
    timing = {"start_ms": 0, "first_content_ms": None, "duration_ms": 5}
    timing |= {"backup": race is not None, "race": race}
    return Try(upstream=upstream, status=200, fault=fault, mid_answer=mid_answer, **timing)


def record(*tries, days_ago=0, **fields):
    usual = {"request_id": "id", "dialect": "chat", "path": "/p", "model": "m", "status": 200}
    usual |= {"upstream": "http://a", "outcome": Outcome.OK, "duration_ms": 9}
    time = stamp(datetime.now(UTC) - timedelta(days=days_ago))
    return Record(time=time, tries=tries or (tried(),), attempts=len(tries) or 1, **usual | fields)
