"""A plan in the making. Each decision goes into the cluster state at once, so the next one sees it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from scheduler.engine.decisions import Plan, Reservation, Resize, Start, Stop
from scheduler.engine.facts import Holding, Phase
from scheduler.engine.index import Entry, Tier
from scheduler.engine.lanes import HostSet, Room
from scheduler.engine.ratios import Ratios
from scheduler.engine.reasons import Code, Reason
from scheduler.engine.state import ClusterState


class Closure(NamedTuple):
    """Hosts that take only work which can be gone again by the deadline."""

    hosts: HostSet
    deadline: int


class Draft:
    def __init__(self, state: ClusterState, now: int) -> None:
        state.advance(now)
        self.state, self.now, self.settings = state, now, state.settings
        self.fleet, self.lanes, self.slots = state.fleet, state.fleet.lanes, state.holdings.slots
        self.ratios = Ratios(state)
        self.starts: dict[str, Start] = {}
        self.stops: list[Stop] = []
        self.resizes: dict[str, Resize] = {}
        self.drained: list[str] = []
        self.reservations: dict[str, Reservation] = {}
        self.closures: dict[str, Closure] = {}  # by the workload that they are for, or that last had them
        self._closed: dict[int, HostSet] = {}

    def finish(self) -> Plan:
        return Plan(
            list(self.starts.values()),
            self.stops,
            list(self.resizes.values()),
            self.drained,
            list(self.reservations.values()),
            self.state.memory,
        )

    def recall(self, key: str) -> dict[str, Any]:
        """Read it only: the plan's caller may still hold it."""
        return self.state.memory.get(key, {})

    def remember(self, key: str, value: dict[str, Any]) -> None:
        others = {name: kept for name, kept in self.state.memory.items() if name != key}
        self.state.memory = {**others, key: value} if value else others

    # What is there to be had

    def room_through(self, tier: Tier) -> Room:
        """What would be free if every tier up to this one gave way."""
        holdings = self.state.holdings
        return sum(holdings.by_tier[: tier + 1], holdings.free)

    def grace(self, entry: Entry) -> int:
        settings = self.settings
        return settings.interactive_grace_seconds if entry.workload.interactive else settings.grace_seconds

    def longest_stay(self, entry: Entry) -> int:
        """From a decision to start it, to the moment when another run could have taken its place."""
        settings = self.settings
        return settings.grace_seconds + entry.protection + self.grace(entry) + 2 * settings.handover_seconds

    def open_to(self, entry: Entry) -> HostSet:
        """The hosts on which it may start now."""
        if not self.closures:
            return entry.shape.usable
        stay = self.longest_stay(entry)
        if entry.id in self.closures:
            others = (closure for owner, closure in self.closures.items() if owner != entry.id)
            return entry.shape.usable & ~self._closed_for(stay, others)
        if stay not in self._closed:
            self._closed[stay] = self._closed_for(stay, self.closures.values())
        return entry.shape.usable & ~self._closed[stay]

    def _closed_for(self, stay: int, closures: Iterable[Closure]) -> HostSet:
        closed = 0
        for hosts, deadline in closures:
            if self.now + stay > deadline:
                closed |= hosts
        return closed

    def closed_hosts(self) -> HostSet:
        closed = 0
        for closure in self.closures.values():
            closed |= closure.hosts
        return closed

    def close(self, owner: str, closure: Closure) -> None:
        self.closures[owner] = closure
        self._closed.clear()

    def reopen(self, owner: str) -> None:
        if self.closures.pop(owner, None):
            self.reservations.pop(owner, None)
            self._closed.clear()

    # Decisions

    def start(self, entry: Entry, hosts: dict[int, int], victims: Iterable[str], reason: Reason) -> None:
        """It waits for its victims, and for whatever else has yet to let go of the GPUs that it takes."""
        waits_for = set(victims)
        for host, gpus in hosts.items():
            slot = self.slots[host]
            if slot.releasing and gpus:
                releases = slot.unclaimed_releases()
                if slot.free - sum(releases[other] for other in releases.keys() - waits_for) < gpus:
                    waits_for.update(releases)
        named, funded = self.named(hosts), entry.protection > 0
        self.starts[entry.id] = Start(
            entry.id, named, funded, entry.protection, (*sorted(waits_for),), reason
        )
        self._hold(
            entry, Holding(phase=Phase.STARTING, hosts=named, funded=funded, waits_for=frozenset(waits_for))
        )
        self.reopen(entry.id)

    def stop(self, entry: Entry, reason: Reason, *, for_workload: str | None = None) -> None:
        grace = 0 if reason.code == Code.HOST_DOWN else self.grace(entry)
        self.stops.append(Stop(entry.id, grace, for_workload, reason))
        self._hold(entry, replace(entry.run, phase=Phase.STOPPING))

    def resize(self, entry: Entry, hosts: dict[int, int], *, for_workload: str | None = None) -> None:
        before, after = sum(entry.run.hosts.values()), sum(hosts.values())
        reason = Reason(Code.GROW if after > before else Code.SHRINK, {"from_gpus": before, "to_gpus": after})
        named = self.named(hosts)
        self.resizes[entry.id] = Resize(entry.id, named, self.grace(entry), for_workload, reason)
        self._hold(entry, replace(entry.run, resizing_to=named))

    def named(self, hosts: dict[int, int]) -> dict[str, int]:
        return {self.slots[host].host.name: hosts[host] for host in sorted(hosts)}

    def _hold(self, entry: Entry, holding: Holding) -> None:
        self.state.hold(entry, holding)
        if entry.account:
            self.ratios.forget(entry.account)
