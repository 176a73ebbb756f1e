"""Everything that the engine knows about one cluster."""

from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import count

from budgets.tree import Budget
from scheduler.engine.accounts import AccountTree
from scheduler.engine.facts import Holding, Host, HostState, Memory, Phase, Settings, WindowUsage, Workload
from scheduler.engine.holdings import Holdings
from scheduler.engine.index import Entry, Tier
from scheduler.engine.limits import Limits, protection_seconds
from scheduler.engine.queue import Queue

EXPRESS_RUNS = "express_runs"  # in memory: the runs that got in only by the express lane, by workload


class ClusterState:
    """Build one for each plan, or keep one and tell it of each change: the plans are the same.

    Settings, budget and hosts are fixed for its life, and time may only move forward. `usage` is read afresh
    by each plan; a node that it lacks has none.
    """

    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        hosts: Iterable[Host],
        usage: Mapping[int, WindowUsage],
        memory: Memory | None = None,
    ) -> None:
        self.settings, self.budget, self.usage = settings, budget, usage
        self.memory: Memory = memory or {}
        self.limits = Limits(budget, hosts)
        self.fleet = self.limits.fleet
        self.accounts = AccountTree(budget, settings, self.fleet.healthy_gpus)
        self.holdings = Holdings(self.fleet)
        self.closed_slots = [slot for slot in self.holdings.slots if slot.host.state != HostState.UP]
        self.queue = Queue()
        self.entries: dict[str, Entry] = {}
        self.queued_without_gpus: set[Entry] = set()
        self.now = 0
        # When to look at an entry again: its protection or its back-off ends. Void if its holding changes.
        self._alarms: list[tuple[int, int, Entry, Holding | None]] = []
        self._alarm_numbers = count()

    def put(self, workload: Workload, holding: Holding | None = None) -> None:
        """Add a workload, or replace the one with its id. With no holding it is queued."""
        if workload.id in self.entries:
            self.remove(workload.id)
        entry = self.entries[workload.id] = Entry(
            workload.id,
            workload,
            self.accounts.charged_with(workload.account),
            self.limits.shape_of(workload),
            protection_seconds(self.settings, self.budget, workload.account, workload.min_runtime),
            (workload.submitted, workload.sequence, workload.id),
            holding,
        )
        self._file(entry)

    def remove(self, workload_id: str) -> None:
        self._unfile(self.entries.pop(workload_id))

    def hold(self, entry: Entry, holding: Holding) -> None:
        """Change only what a workload holds."""
        self._unfile(entry)
        entry.holding = holding
        self._file(entry)

    def advance(self, now: int) -> None:
        self.now = now
        while (due := self.next_alarm()) is not None and due <= now:
            entry = heappop(self._alarms)[2]
            self._unfile(entry)
            self._file(entry)

    def next_alarm(self) -> int | None:
        """The next moment at which a protection or a back-off ends."""
        while self._alarms:
            due, _, entry, holding = self._alarms[0]
            if entry.holding is holding and self.entries.get(entry.id) is entry:
                return due
            heappop(self._alarms)
        return None

    def _file(self, entry: Entry) -> None:
        run, not_before = entry.holding, entry.workload.not_before
        alarms = [not_before] if not_before > self.now else []
        if run is not None:
            self.holdings.add(entry, self._tier(entry))
            gpus = entry.shape.gpus
            if run.phase == Phase.STARTING and run.funded:
                self._promise(entry, gpus * entry.protection, 0)
            elif self._is_protected(run):
                self._promise(entry, gpus * run.protected_until, gpus)
                alarms.append(run.protected_until)
        else:
            entry.never = self.limits.why_never(entry.workload)
            if not (entry.never or alarms):
                self._enqueue(entry)
        if alarms:
            heappush(self._alarms, (min(alarms), next(self._alarm_numbers), entry, run))

    def _unfile(self, entry: Entry) -> None:
        if entry.holding is not None:
            self._promise(entry, 0, 0)
            self.holdings.remove(entry)
        elif entry.line:
            self.queue.remove(entry, entry.line)
        else:
            self.queued_without_gpus.discard(entry)

    def _enqueue(self, entry: Entry) -> None:
        workload = entry.workload
        if not workload.gpus:
            self.queued_without_gpus.add(entry)
            return
        is_debug = (
            0 < entry.protection <= self.settings.express_runtime_seconds
            and workload.min_runtime <= self.settings.express_runtime_seconds
            and workload.gpus <= self.fleet.largest
            and not (entry.shape.is_gang or workload.has_run)
        )
        self.queue.add(entry, is_debug=is_debug)

    def _is_protected(self, run: Holding) -> bool:
        return run.funded and run.phase == Phase.RUNNING and run.protected_until > self.now

    def _tier(self, entry: Entry) -> Tier:
        run = entry.run
        if run.phase != Phase.RUNNING or run.resizing_to is not None or entry.workload.not_before > self.now:
            return Tier.IN_FLIGHT
        if self._is_protected(run):
            return Tier.PROTECTED
        if not run.funded or entry.account is None:
            return Tier.UNALLOCATED
        return Tier.OVERSTAYED if entry.id in self.memory.get(EXPRESS_RUNS, ()) else Tier.INTERRUPTIBLE

    def _promise(self, entry: Entry, base: int, gpus: int) -> None:
        """Set what the entry adds to its accounts' promised time."""
        more_base, more_gpus = base - entry.promise[0], gpus - entry.promise[1]
        if entry.account and (more_base or more_gpus):
            entry.promise = (base, gpus)
            for account in entry.account.lineage:
                account.promised_base += more_base
                account.promised_gpus += more_gpus
