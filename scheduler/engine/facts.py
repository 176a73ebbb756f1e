"""What the engine is told. Times are whole seconds, and amounts whole GPU-seconds.

Workloads and holdings are not frozen, as that makes them slow to build. Never change one that was put.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from common.clock import DAY, HOUR

Hosts = Mapping[str, int]  # GPUs by host name
# Whatever one plan leaves for the next, as plain JSON. Start with {}.
Memory = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    policy: str = "fair-share"
    placement: str = "best-fit"
    window_seconds: int = 7 * DAY
    min_runtime_cap: int = 8 * HOUR
    margin_percent: int = 20
    team_depth: int = 2
    grace_seconds: int = 30
    interactive_grace_seconds: int = 300
    starvation_seconds: int = 8 * HOUR
    look_ahead_seconds: int = 8 * HOUR
    # How long before its protection ends an interactive run is warned.
    warning_seconds: int = 600
    # The time allowed, beyond any grace period, for a tick to come and its decision to take effect.
    handover_seconds: int = 30
    express_runtime_seconds: int = 900
    express_gpu_seconds_a_day: int = 8 * HOUR
    # How many reservations may stand at once: for workloads of several hosts, and of one.
    gang_reservations: int = 6
    host_reservations: int = 2


class HostState(StrEnum):
    UP = "up"
    DRAINING = "draining"
    DOWN = "down"


@dataclass(frozen=True, slots=True)
class Host:
    """Only the GPUs of hosts that are up count as healthy."""

    name: str
    gpus: int
    state: HostState = HostState.UP
    forced: bool = False  # a drain that does not wait for protection to end
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class Workload:
    """What a workload asks for. Leave out those that are held or have ended."""

    id: str
    account: int | None  # any node's id; None, or an id that is not in the budget, is an unknown account
    user: str
    gpus: int
    min_runtime: int  # the engine cuts it to the cap
    submitted: int
    sequence: int = 0  # settles the order of those submitted in the same second; after that, the id does
    resumable: bool = True
    priority: int = 0  # higher goes first
    min_gpus: int | None = None  # below `gpus`, it makes the workload elastic
    gpus_per_host: int | None = None
    eligible_hosts: frozenset[str] | None = None  # None: any
    interactive: bool = False
    has_run: bool = False  # it was requeued, so may not use the express lane
    last_hosts: frozenset[str] = frozenset()  # where an interactive workload would like to return
    queued_since: int | None = None  # when it last joined the queue; None: when it was submitted
    not_before: int = 0  # after a decision that failed: no start, stop or resize before then

    @property
    def waiting_since(self) -> int:
        return self.submitted if self.queued_since is None else self.queued_since


class Phase(StrEnum):
    STARTING = "starting"  # a plan gave it these hosts, and it is not yet reported running on them all
    RUNNING = "running"
    STOPPING = "stopping"  # told to stop, or stopping by itself; it still holds its GPUs


@dataclass(slots=True, kw_only=True)
class Holding:
    """The GPUs of a workload that is not queued. They need not match what it asked for, nor fit the hosts."""

    phase: Phase
    hosts: Hosts
    funded: bool
    # These two are not read while it is starting.
    started: int = 0
    protected_until: int = 0  # an unallocated run is never protected, whatever this says
    waits_for: frozenset[str] = frozenset()  # while starting: its Start's victims; those gone may stay in
    resizing_to: Hosts | None = None  # while running: the hosts of a Resize that is not yet reported done


class WindowUsage(Protocol):
    """A node's subtree over exactly [now - window, now)."""

    @property
    def allocated(self) -> int: ...
    @property
    def delivered(self) -> int: ...
    @property
    def loan_credit(self) -> int:
        """Signed, and added to `allocated`: makes a running loan count as if it had stood all window."""


class Usage(NamedTuple):
    """A plain WindowUsage."""

    allocated: int = 0
    delivered: int = 0
    loan_credit: int = 0
