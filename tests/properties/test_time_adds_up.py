from collections import Counter, defaultdict
from random import Random

import pytest

from accounting.owed import CLUSTER
from budgets.tree import Budget
from common.clock import DAY, HOUR
from scheduler.engine import POLICIES, HostState, Settings
from scheduler.simulation.generator import generate_lab
from scheduler.simulation.options import HostEvent, Options
from scheduler.simulation.simulator import simulate

GPUS, HOSTS = 32, ["h000", "h001", "h002", "h003"]


def idle_and_down(runs, outages):
    """Walks each host through the day. A failed host is down whole, and must hold nothing."""
    totals = Counter()
    for host in HOSTS:
        fails, returns = outages[host]
        steps = defaultdict(int, {fails: 0, returns: 0, DAY: 0})
        for run in runs:
            steps[run.start] += run.hosts.get(host, 0)
            steps[run.end] -= run.hosts.get(host, 0)
        held = since = 0
        for moment in sorted(steps):
            is_down = fails <= since < returns
            assert 0 <= held <= (0 if is_down else 8)
            totals["down" if is_down else "idle"] += (8 - held) * (moment - since)
            held, since = held + steps[moment], moment
    return totals["idle"], totals["down"]


@pytest.mark.parametrize(("seed", "policy"), list(enumerate(POLICIES)))
def test_delivered_unallocated_idle_and_down_make_up_the_capacity(seed, policy):
    random = Random(seed)
    rows, trace = generate_lab(
        gpus=GPUS, days=1, seed=seed, funded_demand=0.7, elastic=True, interactive=True
    )
    outages = {host: (at := random.randrange(20 * HOUR), at + random.randint(1, 4 * HOUR)) for host in HOSTS}
    events = [
        HostEvent(at, host, state)
        for host, times in outages.items()
        for at, state in zip(times, (HostState.DOWN, HostState.UP), strict=True)
    ]

    options = Options(gpus=GPUS, settings=Settings(policy=policy), until=DAY, host_events=events)
    simulation = simulate(Budget.from_rows(rows), trace, options)

    usage, (idle, down) = simulation.usage()[CLUSTER], idle_and_down(simulation.runs, outages)
    assert usage.delivered > 0
    assert usage.delivered + usage.unallocated + idle + down == GPUS * DAY
    assert usage.allocated == GPUS * DAY - down
