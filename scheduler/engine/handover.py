"""Hosts pass from a team's gang to its next one, while the team is within its allocation.

Otherwise small work would take them the moment that a gang ends, and each of a stream of short gangs would
wait hours for a reservation of its own.
"""

from scheduler.engine.draft import Closure, Draft
from scheduler.engine.index import Account
from scheduler.engine.lanes import HostSet
from scheduler.engine.reservations import deserving, start_ahead

# In memory, by workload.
GANGS = "gangs"  # [team, host names] of each funded gang that is running
VACATED = "vacated"  # [team, host names, kept until] of each that has just ended
STREAMS = "streams"  # the gangs whose hosts were passed on to them

# Once hosts have been passed on, the next gang has this long to be submitted.
KEEP_SECONDS = 120


def notice_ended_gangs(draft: Draft) -> None:
    known, running, entries = draft.recall(GANGS), draft.state.holdings.gangs, draft.state.entries
    vacated = {name: left for name, left in draft.recall(VACATED).items() if left[2] > draft.now}
    streams = draft.recall(STREAMS)
    if known.keys() != running.keys():
        for workload in known.keys() - entries.keys():
            vacated[workload] = [*known[workload], draft.now + KEEP_SECONDS * (workload in streams)]
        gangs = {name: [gang.charged.team.path, sorted(gang.run.hosts)] for name, gang in running.items()}
        draft.remember(GANGS, gangs)
    if any(workload not in entries or not entries[workload].holding for workload in streams):
        draft.remember(STREAMS, {name: True for name in streams if name in entries and entries[name].holding})
    if vacated or draft.recall(VACATED):
        draft.remember(VACATED, vacated)


def pass_hosts_on(draft: Draft) -> bool:
    """Start one gang in the place of one that has ended; or else keep the hosts a little longer."""
    vacated = draft.recall(VACATED)
    for ended, (path, names, until) in sorted(vacated.items()):
        draft.reopen(ended)
        team = _team(draft, path)
        lines = (line for line in draft.state.queue.gangs if line.entries[0].charged.team is team)
        heirs = [entry for entry in deserving(draft, lines) if entry.shape.gpus >= _half(draft, names)]
        for entry in sorted(heirs, key=lambda entry: (draft.ratios.rank(entry.charged), entry.turn)):
            if start_ahead(draft, entry):
                draft.remember(VACATED, {name: left for name, left in vacated.items() if name != ended})
                draft.remember(STREAMS, {**draft.recall(STREAMS), entry.id: True})
                return True
        if until > draft.now and team and draft.ratios.is_within_allocation(team):
            draft.close(ended, Closure(draft.fleet.named(names) & ~draft.closed_hosts(), until))
    return False


def hosts_of_streams(draft: Draft) -> HostSet:
    """Reservations keep off these if they can, since they always look about to be clear."""
    entries = (draft.state.entries[workload] for workload in draft.recall(STREAMS))
    return draft.fleet.named_again(tuple(name for entry in entries for name in entry.run.hosts))


def _half(draft: Draft, names: list[str]) -> int:
    return len(names) * draft.fleet.largest // 2


def _team(draft: Draft, path: str) -> Account | None:
    node = draft.state.budget.find(path)
    return draft.state.accounts.by_id[node.id] if node else None
