import random

from scheduler.simulation.window import SlidingWindow
from tests.support.engine import budget_of

BUDGET = budget_of({"p": 30, "p/ana": None, "p/bo": None, "p/cy": None})
P, ANA, BO = (BUDGET.find(path).id for path in ("p", "p/ana", "p/bo"))


def test_delivered_time_is_exactly_what_lies_in_the_window():
    chance = random.Random(1)
    starts = [chance.randrange(-200, 500) for _ in range(40)]
    spans = [
        (chance.choice([ANA, BO]), chance.randint(1, 8), at, at + chance.randrange(150)) for at in starts
    ]
    window = SlidingWindow(BUDGET, 100, 8, [span for span in spans if span[2] < 0])
    for now in range(700):
        for account, gpus, started, ended in spans:
            window.charge(
                account, gpus * ((max(0, started) == now < ended) - (0 < ended == now > started)), now
            )
        window.advance(now)
        inside = (
            gpus * max(0, min(ended, now) - max(started, now - 100)) for _, gpus, started, ended in spans
        )
        assert window.usage[P].delivered == sum(inside)


def test_the_first_hosts_fill_the_window_and_a_lost_host_leaves_it_gradually():
    window, allocated = SlidingWindow(BUDGET, 100, 16, []), []
    window.add_capacity(-8, 0)
    for now in (0, 33, 100, 500):
        window.advance(now)
        allocated.append(window.usage[ANA].allocated)
    assert allocated == [160, 133, 80, 80]
