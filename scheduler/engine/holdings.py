"""Who holds which GPUs, with totals by how readily they are given up."""

from collections import Counter, defaultdict

from scheduler.engine.facts import Hosts, Phase
from scheduler.engine.index import Account, Entry, Piece, Slot, Tier
from scheduler.engine.lanes import Counts, Room
from scheduler.engine.shapes import Fleet


class Holdings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.slots = [Slot(number, host, host.gpus) for number, host in enumerate(fleet.hosts)]
        self.free: Room = fleet.lanes.empty
        self.by_tier: list[Counts] = [0] * Tier.PROTECTED  # only the tiers that can be given up
        self.interruptible_by_size: dict[int, Counts] = defaultdict(int)
        self.unallocated_by_user: Counter[str] = Counter()
        self.entries: set[Entry] = set()
        self.elastic: set[Entry] = set()
        self.gangs: dict[str, Entry] = {}  # funded, and running on more than one host

    def add(self, entry: Entry, tier: Tier) -> None:
        run, workload = entry.run, entry.workload
        self.entries.add(entry)
        held = self._numbered(run.hosts)
        if run.phase == Phase.STOPPING:
            self._start_releasing(entry, held)
            return
        gpus = sum(run.hosts.values())
        if run.phase == Phase.RUNNING and run.resizing_to is not None:
            old, held, gpus = held, self._numbered(run.resizing_to), sum(run.resizing_to.values())
            self._start_releasing(entry, {host: max(0, old[host] - held.get(host, 0)) for host in old})
        if entry.shape.gpus < workload.gpus:
            self.elastic.add(entry)
            if tier != Tier.IN_FLIGHT and gpus > entry.shape.gpus and len(held) == len(run.hosts):
                held, extra = _split(held, entry.shape.gpus)
                entry.extra = Piece(entry, Tier.EXTRA, extra, gpus - entry.shape.gpus)
                self._place(entry.extra, 1)
                gpus = entry.shape.gpus
        entry.core = Piece(entry, tier, held, gpus)
        self._place(entry.core, 1)
        if len(held) > 1 and run.funded and run.phase == Phase.RUNNING and entry.account:
            self.gangs[entry.id] = entry

    def remove(self, entry: Entry) -> None:
        self.entries.remove(entry)
        self.elastic.discard(entry)
        self.gangs.pop(entry.id, None)
        for host in entry.releasing or ():
            del self.slots[host].releasing[entry.id]
        for piece in (entry.core, entry.extra):
            if piece:
                self._place(piece, -1)
        entry.core = entry.extra = entry.releasing = None

    def _numbered(self, hosts: Hosts) -> dict[int, int]:
        """A run can't hold more of a host than there is, whatever was reported."""
        numbers, slots = self._fleet.numbers, self.slots
        return {
            numbers[name]: min(gpus, slots[numbers[name]].host.gpus)
            for name, gpus in hosts.items()
            if name in numbers
        }

    def _start_releasing(self, entry: Entry, gpus_by_host: dict[int, int]) -> None:
        entry.releasing = gpus_by_host
        for host, gpus in gpus_by_host.items():
            self.slots[host].releasing[entry.id] = gpus

    def _place(self, piece: Piece, sign: int) -> None:
        for host, gpus in piece.hosts.items():
            slot = self.slots[host]
            slot.free -= sign * gpus
            if sign > 0:
                slot.pieces.append(piece)
            else:
                slot.pieces.remove(piece)
        counts = sign * self._fleet.lanes.counts(piece.hosts)
        self.free -= counts
        self._total(piece, counts)
        entry = piece.entry
        if not entry.run.funded:
            self.unallocated_by_user[entry.workload.user] += sign * piece.gpus
        for account in _lineage(entry):
            account.held_gpus += sign * piece.gpus

    def _total(self, piece: Piece, counts: Counts) -> None:
        if piece.tier < Tier.PROTECTED:
            self.by_tier[piece.tier] += counts
        if piece.tier == Tier.INTERRUPTIBLE:
            self.interruptible_by_size[piece.gpus] += counts
            for account in _lineage(piece.entry):
                account.interruptible += counts


def _lineage(entry: Entry) -> tuple[Account, ...]:
    return entry.account.lineage if entry.account else ()


def _split(held: dict[int, int], minimum: int) -> tuple[dict[int, int], dict[int, int]]:
    """An elastic run's minimum lies on its fullest hosts, so that it keeps a gang's shape when it shrinks."""
    core, extra = {}, {}
    for host in sorted(held, key=lambda host: (-held[host], host)):
        kept = min(minimum, held[host])
        minimum -= kept
        if kept:
            core[host] = kept
        if kept < held[host]:
            extra[host] = held[host] - kept
    return core, extra
