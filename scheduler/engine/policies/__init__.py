"""The ordering policies, by the names that clusters and the simulator use."""

from scheduler.engine.policies.base import Policy
from scheduler.engine.policies.drr import DeficitRoundRobin
from scheduler.engine.policies.fair_share import FairShare
from scheduler.engine.policies.fifo import Fifo
from scheduler.engine.policies.priority import StrictPriority
from scheduler.engine.policies.wfq import WeightedFairQueuing

POLICIES: dict[str, type[Policy]] = {
    "fair-share": FairShare,
    "fifo": Fifo,
    "priority": StrictPriority,
    "wfq": WeightedFairQueuing,
    "drr": DeficitRoundRobin,
}
