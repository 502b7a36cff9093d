from types import SimpleNamespace

import pytest

from stallproxy.trail import outbox


@pytest.mark.parametrize(("capacity", "pauses"), [(outbox.CAPACITY, 1), (16, 0)])
def test_only_a_roomy_queue_waits_for_a_burst_to_gather(monkeypatch, capacity, pauses):
    slept, delivered = [], []
    monkeypatch.setattr(outbox, "time", SimpleNamespace(sleep=slept.append))
    box = outbox.Outbox(delivered.extend, on_first_drop=pytest.fail, capacity=capacity)
    box.put("item")
    box.close(timeout=30)
    assert (delivered, len(slept)) == (["item"], pauses)
