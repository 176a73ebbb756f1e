"""Reservations: hosts and a start-by time for a large workload whose team is within its allocation.

Protection ends at known times, so the promise needs no guess at how long anything runs.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.engine.caps import exceeded_cap
from scheduler.engine.claims import Claim
from scheduler.engine.decisions import Reservation
from scheduler.engine.draft import Closure, Draft
from scheduler.engine.facts import Phase
from scheduler.engine.index import Account, Entry, Line, Piece, Slot, Tier
from scheduler.engine.lanes import Counts, HostSet
from scheduler.engine.reasons import Code, Reason
from scheduler.engine.starting import try_start

RESERVATIONS = "reservations"  # in memory: [start_by, host names] by workload


@dataclass(slots=True)
class ReservedClaim(Claim):
    """Whatever is unprotected on its reserved hosts; and elsewhere, for a gang, any smaller such run."""

    reserved: HostSet = 0

    def covers(self, piece: Piece, host: int) -> bool:
        return _is_smaller(piece, self.entry) or self.draft.lanes.includes(self.reserved, host)

    def stop_reason(self, victim: Piece) -> Reason:
        return Reason(Code.FOR_RESERVATION, self._numbers())

    def start_reason(self, victims: list[Piece]) -> Reason:
        return Reason(Code.RESERVATION, self._numbers())

    def _numbers(self) -> dict[str, object]:
        team = self.entry.charged.team
        numbers = {"team": team.path, "ratio": self.draft.ratios.shown(team), "gpus": self.entry.shape.gpus}
        if reservation := self.draft.reservations.get(self.entry.id):
            numbers["start_by"] = reservation.start_by
        return numbers


def recall_reservations(draft: Draft) -> None:
    """One lapses if its workload no longer waits, or a host of it is not up. It may then be made anew."""
    taken = 0
    for workload, (start_by, names) in sorted(draft.recall(RESERVATIONS).items(), key=_soonest):
        entry = draft.state.entries.get(workload)
        if entry and entry.line and entry.protection:
            hosts = draft.fleet.named_again(tuple(names))
            if not hosts & taken and entry.shape.fits(draft.lanes.empty, hosts & entry.shape.usable):
                _hold_for(draft, Reservation(workload, tuple(names), start_by), hosts)
                taken |= hosts


def remember_reservations(draft: Draft) -> None:
    standing = draft.reservations.values()
    kept = {each.workload: [each.start_by, list(each.hosts)] for each in standing}
    if kept != draft.recall(RESERVATIONS):
        draft.remember(RESERVATIONS, kept)


def honour_reservations(draft: Draft) -> bool:
    """Start one that can be: it need not wait for its start-by time, nor keep to its own hosts."""
    return any(start_ahead(draft, draft.state.entries[workload]) for workload in list(draft.reservations))


def start_ahead(draft: Draft, entry: Entry) -> bool:
    closure = draft.closures.get(entry.id)
    reserved = closure.hosts if closure else 0
    unprotected, among = draft.state.holdings.by_tier[Tier.INTERRUPTIBLE], draft.open_to(entry)
    room = draft.room_through(Tier.OVERSTAYED)
    if not entry.shape.fits(room + unprotected, among):
        return False
    smaller = _smaller_interruptible(draft, entry)
    claimed = smaller + draft.lanes.only_on(unprotected - smaller, reserved)
    if not entry.shape.fits(room + claimed, among):
        return False
    return try_start(ReservedClaim(draft, entry, claimed, reserved=reserved))


def reserve_for_gangs(draft: Draft, avoid: HostSet) -> bool:
    """Start or reserve for one blocked gang, the largest first: it has the least chance without."""
    has_place = _count(draft, gangs=True) < draft.settings.gang_reservations
    candidates = deserving(draft, draft.state.queue.gangs)
    if not has_place:
        room = draft.room_through(Tier.INTERRUPTIBLE)
        candidates = [entry for entry in candidates if entry.shape.fits(room, draft.open_to(entry))]
    candidates.sort(key=lambda entry: (-entry.shape.gpus, draft.ratios.rank(entry.charged), entry.turn))
    return any(
        start_ahead(draft, entry) or (has_place and _reserve(draft, entry, avoid)) for entry in candidates
    )


def reserve_whole_host(draft: Draft, avoid: HostSet) -> bool:
    if _count(draft, gangs=False) >= draft.settings.host_reservations:
        return False
    candidates = deserving(draft, draft.state.queue.whole_host)
    candidates.sort(key=lambda entry: (draft.ratios.rank(entry.charged), entry.turn))
    return any(_reserve(draft, entry, avoid) for entry in candidates[: draft.settings.host_reservations])


def deserving(draft: Draft, lines: Iterable[Line]) -> list[Entry]:
    """From each line whose team is within its allocation, the first that has no reservation yet."""
    reserved = draft.reservations
    promised: dict[Account, int] = {}
    for workload in reserved:
        entry = draft.state.entries[workload]
        promised[entry.charged.team] = (
            promised.get(entry.charged.team, 0) + entry.shape.gpus * entry.protection
        )
    within: dict[Account, bool] = {}
    found = []
    for line in lines:
        account = line.entries[0].charged
        if (team := account.team) not in within:
            within[team] = draft.ratios.is_within_allocation(team, promised.get(team, 0))
        if within[team]:
            for entry in line.entries:
                if entry.id not in reserved:
                    found.append(entry)
                    break
    return found


def _reserve(draft: Draft, entry: Entry, avoid: HostSet) -> bool:
    """Promise it the hosts that will be clear soonest."""
    shape, lanes = entry.shape, draft.lanes
    among = shape.usable & ~draft.closed_hosts()
    if exceeded_cap(draft, entry) or not shape.fits(lanes.empty, among):
        return False
    times = ((_clear_at(draft, draft.slots[host], entry), host) for host in lanes.members(among))
    clearing = sorted((moment, host) for moment, host in times if moment is not None)
    others = [(moment, host) for moment, host in clearing if not lanes.includes(avoid, host)] if avoid else []
    chosen = _soonest_hosts(draft, entry, others) or _soonest_hosts(draft, entry, clearing)
    if not chosen:
        return False
    names = tuple(draft.slots[host].host.name for host in sorted(chosen))
    start_by = max(chosen.values()) + draft.settings.handover_seconds
    _hold_for(draft, Reservation(entry.id, names, start_by), lanes.set_of(chosen))
    return True


def _soonest_hosts(draft: Draft, entry: Entry, clearing: list[tuple[int, int]]) -> dict[int, int]:
    """When each chosen host will be clear; empty if these are too few."""
    lanes, shape = draft.lanes, entry.shape

    def first(count: int) -> HostSet:
        return lanes.set_of(host for _, host in clearing[:count])

    enough = bisect_left(range(len(clearing)), True, key=lambda count: shape.fits(lanes.empty, first(count)))
    chosen: dict[int, int] = {}
    for count, _, candidates in shape.parts(lanes.empty, first(enough)) or ():
        left = set(lanes.members(candidates)) - chosen.keys()
        chosen.update([(host, moment) for moment, host in clearing if host in left][:count])
    return chosen


def _clear_at(draft: Draft, slot: Slot, entry: Entry) -> int | None:
    """When everything now on the host can be gone; None if it holds a run that the workload may not stop.

    A reservation is a gang's remedy against smaller work. Any other run it must outrank, as always.
    """
    clear = draft.now
    for workload in slot.releasing:
        clear = max(clear, draft.now + draft.grace(draft.state.entries[workload]))
    for piece in slot.pieces:
        other, run = piece.entry, piece.entry.run
        if not piece.gpus:
            continue
        has_rank = run.funded and piece.tier >= Tier.INTERRUPTIBLE and other.account
        if has_rank and not _must_yield(draft, piece, entry):
            return None
        if run.phase == Phase.STARTING:
            gone = draft.now + draft.longest_stay(other) - draft.settings.handover_seconds
        else:
            protected = run.funded and piece.tier != Tier.EXTRA and run.protected_until > draft.now
            gone = (run.protected_until if protected else draft.now) + draft.grace(other)
        clear = max(clear, gone, other.workload.not_before)
    return clear


def _must_yield(draft: Draft, piece: Piece, entry: Entry) -> bool:
    if piece.gpus < entry.shape.gpus and (entry.shape.is_gang or piece.entry.account is entry.account):
        return True
    return draft.ratios.outranks(entry.charged, piece.entry.charged)


def _is_smaller(piece: Piece, entry: Entry) -> bool:
    return entry.shape.is_gang and piece.gpus < entry.shape.gpus


def _smaller_interruptible(draft: Draft, entry: Entry) -> Counts:
    if not entry.shape.is_gang:
        return 0
    by_size = draft.state.holdings.interruptible_by_size
    return sum(counts for gpus, counts in by_size.items() if gpus < entry.shape.gpus)


def _count(draft: Draft, *, gangs: bool) -> int:
    return sum(draft.state.entries[workload].shape.is_gang == gangs for workload in draft.reservations)


def _hold_for(draft: Draft, reservation: Reservation, hosts: HostSet) -> None:
    draft.reservations[reservation.workload] = reservation
    draft.close(reservation.workload, Closure(hosts, reservation.start_by))


def _soonest(item: tuple[str, list[int]]) -> tuple[int, str]:
    return item[1][0], item[0]
