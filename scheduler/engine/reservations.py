"""Reservations: hosts and a start-by time for a large workload whose team is within its allocation.

Protection ends at known times, so the promise needs no guess at how long anything runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.engine.caps import exceeded_cap
from scheduler.engine.claims import Claim
from scheduler.engine.clearing import soonest_hosts
from scheduler.engine.decisions import Reservation
from scheduler.engine.draft import Draft
from scheduler.engine.index import Account, Closure, Entry, Line, Piece
from scheduler.engine.lanes import HostSet
from scheduler.engine.reasons import Code, Reason
from scheduler.engine.starting import try_start

# In memory, by workload.
RESERVATIONS = "reservations"  # [start by, last protection's end, host names]
COUNTS_ON = "counts_on"  # for one made by the last plan: a start of that plan, which it took for granted
SEARCH_AGAIN = "search_again"  # when to look for hosts again, after a search that found too few

SEARCH_EVERY_SECONDS = 300


@dataclass(slots=True)
class ReservedClaim(Claim):
    """Whatever is unprotected on its reserved hosts; and elsewhere, for a gang, any smaller such run."""

    reserved: HostSet = 0

    def covers(self, piece: Piece, host: int) -> bool:
        shape = self.entry.shape
        return (shape.is_gang and piece.gpus < shape.gpus) or self.draft.lanes.includes(self.reserved, host)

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
    """One lapses if its workload no longer waits, a host of it is not up, or the plan that made it was not
    carried out. It may then be made anew."""
    state, counts_on = draft.state, draft.recall(COUNTS_ON)
    if counts_on:
        draft.remember(COUNTS_ON, {})
    for workload, stored in sorted(draft.recall(RESERVATIONS).items(), key=lambda item: (item[1], item[0])):
        entry = state.entries.get(workload)
        if workload in counts_on and (start := state.entries.get(counts_on[workload])) and start.line:
            continue
        if entry and entry.line and entry.protection:
            if entry.reserved is None or entry.reserved[0] is not stored:
                start_by, deadline, names = stored
                hosts = draft.fleet.named(names)
                if not entry.shape.fits(draft.lanes.empty, hosts & entry.shape.usable):
                    continue
                entry.reserved = (
                    stored,
                    Reservation(workload, tuple(names), start_by),
                    Closure(hosts, deadline),
                )
            _, draft.reservations[workload], draft.closures[workload] = entry.reserved


def remember_reservations(draft: Draft) -> None:
    stored = draft.recall(RESERVATIONS)
    if stored.keys() != draft.reservations.keys():
        draft.remember(RESERVATIONS, {workload: stored[workload] for workload in draft.reservations})


def honour_reservations(draft: Draft) -> bool:
    """Start one that can be: it need not wait for its start-by time, nor keep to its own hosts."""
    entries, unprotected = draft.state.entries, draft.holdings.unprotected
    for workload in draft.reservations:
        entry = entries[workload]
        if entry.shape.fits(unprotected, entry.shape.usable) and start_ahead(draft, entry):
            return True
    return False


def start_ahead(draft: Draft, entry: Entry) -> bool:
    """Of the ordinary order, as a reservation whose time has come."""
    holdings, shape, among = draft.holdings, entry.shape, draft.open_to(entry)
    if not shape.fits(holdings.unprotected, among):
        return False
    claimed = reserved = 0
    if shape.is_gang:
        claimed = sum(counts for gpus, counts in holdings.interruptible_by_size.items() if gpus < shape.gpus)
    if entry.id in draft.reservations:
        reserved = draft.closures[entry.id].hosts
        claimed += draft.lanes.only_on(draft.state.accounts.root.interruptible - claimed, reserved)
    if not shape.fits(holdings.open + claimed, among):
        return False
    return try_start(ReservedClaim(draft, entry, claimed, reserved=reserved))


def reserve_for_gangs(draft: Draft) -> bool:
    """Start or reserve for one blocked gang, the largest first: it has the least chance without."""
    gangs, unprotected = draft.state.queue.gangs, draft.holdings.unprotected
    has_place = bool(gangs) and _count(draft, gangs=True) < draft.settings.gang_reservations
    lines = [
        line
        for shape, lines in gangs.items()
        if has_place or shape.fits(unprotected, shape.usable)
        for line in lines
    ]
    candidates = deserving(draft, lines)
    if len(candidates) > 1:
        candidates.sort(key=lambda entry: (-entry.shape.gpus, draft.ratios.rank(entry.charged), entry.turn))
    return any(start_ahead(draft, entry) or (has_place and _reserve(draft, entry)) for entry in candidates)


def reserve_whole_host(draft: Draft) -> bool:
    """For the best-ranked workload of one host. If that finds none, the rest would hardly do better."""
    whole_host = draft.state.queue.whole_host
    if not whole_host or _count(draft, gangs=False) >= draft.settings.host_reservations:
        return False
    candidates = deserving(draft, (line for lines in whole_host.values() for line in lines))
    for depth in range(1, max((len(entry.charged.lineage) for entry in candidates), default=0)):
        # Narrowing level by level spares the ratios of all but the best team's people.
        nodes = [entry.charged.lineage[depth : depth + 1] for entry in candidates]
        best = min({node[0] for node in nodes if node}, key=draft.ratios.__getitem__, default=None)
        if best:
            candidates = [entry for entry, node in zip(candidates, nodes, strict=True) if best in node]
    return bool(candidates) and _reserve(draft, min(candidates, key=lambda entry: entry.turn))


def deserving(draft: Draft, lines: Iterable[Line]) -> list[Entry]:
    """From each line whose team is within its allocation, the first that has no reservation yet."""
    within: dict[Account, bool] = {}
    found = []
    for line in lines:
        team = line.key.account.team  # type: ignore[union-attr]
        if team not in within:
            within[team] = _is_within_allocation(draft, team)
        if within[team]:
            for entry in line.entries:
                if entry.id not in draft.reservations:
                    found.append(entry)
                    break
    return found


def _is_within_allocation(draft: Draft, team: Account) -> bool:
    """The protected time of its reservations counts as promised."""
    _, _, used, entitled = draft.ratios[team]
    if used < entitled:
        for workload in draft.reservations:
            entry = draft.state.entries[workload]
            if entry.charged.team is team:
                used += entry.shape.gpus * entry.protection
    return used < entitled


def _reserve(draft: Draft, entry: Entry) -> bool:
    waits = draft.recall(SEARCH_AGAIN)
    if waits.get(entry.id, 0) > draft.now:
        return False
    among = entry.shape.usable & ~draft.closed_hosts()
    if not entry.shape.fits(draft.lanes.empty, among) or exceeded_cap(draft, entry):
        return False
    clearing = soonest_hosts(draft, entry, among)
    if clearing is None:
        waits = {workload: moment for workload, moment in waits.items() if moment > draft.now}
        draft.remember(SEARCH_AGAIN, {**waits, entry.id: draft.now + SEARCH_EVERY_SECONDS})
        return False
    names = [draft.slots[host].host.name for host in clearing.hosts]
    start_by = clearing.unprotected_at + clearing.grace + draft.settings.handover_seconds
    stored = [start_by, clearing.unprotected_at, names]
    draft.remember(RESERVATIONS, {**draft.recall(RESERVATIONS), entry.id: stored})
    if draft.starts:
        draft.remember(COUNTS_ON, {**draft.recall(COUNTS_ON), entry.id: next(iter(draft.starts))})
    draft.reservations[entry.id] = Reservation(entry.id, tuple(names), start_by)
    draft.close(entry.id, Closure(draft.lanes.set_of(clearing.hosts), clearing.unprotected_at))
    return True


def _count(draft: Draft, *, gangs: bool) -> int:
    entries = draft.state.entries
    return [entries[workload].shape.is_gang for workload in draft.reservations].count(gangs)
