import queue

import pytest

from stallproxy.trail import outbox


@pytest.fixture
def batches(monkeypatch):
    """What an outbox delivers, whose thread would rest for an hour."""
    monkeypatch.setattr(outbox, "_GATHERING", 3600)
    return queue.SimpleQueue()


def test_a_lone_item_goes_at_once_and_those_that_follow_go_together(batches):
    box = outbox.Outbox(batches.put, on_first_drop=pytest.fail)
    box.put("first")
    assert batches.get(timeout=10) == ["first"]
    box.put("second")
    with pytest.raises(queue.Empty):
        batches.get(timeout=0.02)
    box.put("third")
    box.close(timeout=10)
    assert batches.get_nowait() == ["second", "third"]


@pytest.mark.parametrize(("capacity", "count"), [(16, 1), (outbox.CAPACITY, 1000)])
def test_a_short_queue_and_a_full_batch_do_not_wait(batches, capacity, count):
    box = outbox.Outbox(batches.put, on_first_drop=pytest.fail, capacity=capacity)
    box.put("first")
    batches.get(timeout=10)
    for _ in range(count):
        box.put("more")
    assert "more" in batches.get(timeout=10)
    box.close(timeout=10)
