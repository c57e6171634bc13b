"""Whatever processes ask for the card, and in whatever order, their turns never break a rule and all are granted."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobs.processes import turns
from jobs.processes.turns import Turn, Turns


@pytest.mark.parametrize("seed", range(5))
def test_turns_respect_exclusion_caches_and_the_limit(seed):
    draw, card, holding, seen, lock = random.Random(seed), Turns(), [], [], threading.Lock()

    def hold(turn):
        with card.taking(turn):
            with lock:
                holding.append(turn)
                seen.append(list(holding))
            time.sleep(0.002)
            with lock:
                holding.remove(turn)

    wanted = [
        Turn(job=draw.randrange(5), is_exclusive=draw.random() < 0.2, cache=draw.choice("abcdef"), limit=3)
        for _ in range(60)
    ]
    with ThreadPoolExecutor(len(wanted)) as threads:
        list(threads.map(hold, wanted))
    assert (len(seen), max(map(len, seen))) == (60, 3)
    for one, other in (pair for together in seen for pair in itertools.permutations(together, 2)):
        assert one.cache != other.cache
        assert one.job == other.job or not one.is_exclusive


def test_a_cancelled_wait_leaves_no_turn_behind(monkeypatch):
    monkeypatch.setattr(turns, "HEARTBEAT_SECONDS", 0)
    card = Turns()

    def cancel():
        raise InterruptedError

    with card.taking(Turn(job=1)), pytest.raises(InterruptedError), card.taking(Turn(job=2), cancel):
        pytest.fail("two turns were granted with room for one")
    with card.taking(Turn(job=3, is_exclusive=True), cancel):
        pass


def test_a_turn_that_can_wait_lets_later_ones_go_first(monkeypatch):
    monkeypatch.setattr(turns, "HEARTBEAT_SECONDS", 0.01)
    card, order = Turns(), []

    def hold(turn, is_waiting):
        with card.taking(turn, is_waiting.set):
            order.append(turn.job)

    with ThreadPoolExecutor(4) as threads, card.taking(Turn(job=0)):
        for job in range(1, 5):
            threads.submit(hold, Turn(job=job, can_wait=job % 2 == 1), is_waiting := threading.Event())
            assert is_waiting.wait(30)
    assert order == [2, 4, 1, 3]
