"""Hosts pass from a team's gang to its next one, while the team is within its allocation.

Otherwise small work would take them the moment that a gang ends, and each of a stream of short gangs would
wait hours for a reservation of its own.
"""

from scheduler.engine.clearing import STREAMS
from scheduler.engine.draft import Draft
from scheduler.engine.index import Account, Closure, Entry
from scheduler.engine.reservations import deserving, start_ahead

# In memory, by workload.
GANGS = "gangs"  # [team, host names] of each funded gang that is running
VACATED = "vacated"  # [team, host names, kept until] of each that has just ended

# Once hosts have been passed on, the next gang has this long to be submitted.
KEEP_SECONDS = 120


def notice_ended_gangs(draft: Draft) -> None:
    known, running, entries = draft.recall(GANGS), draft.holdings.gangs, draft.state.entries
    vacated, streams = draft.recall(VACATED), draft.recall(STREAMS)
    if vacated:
        draft.remember(VACATED, {name: left for name, left in vacated.items() if left[2] > draft.now})
    if known.keys() != running.keys():
        ended = {
            name: [*known[name], draft.now + KEEP_SECONDS * (name in streams)]
            for name in known.keys() - entries.keys()
        }
        draft.remember(VACATED, {**draft.recall(VACATED), **ended})
        draft.remember(GANGS, {name: known.get(name) or _place_of(gang) for name, gang in running.items()})
    if streams and not streams.keys() <= running.keys():
        draft.remember(STREAMS, {name: True for name in streams if name in entries and entries[name].holding})


def pass_hosts_on(draft: Draft) -> bool:
    """Start one gang in the place of one that has ended; or else keep the hosts a little longer."""
    vacated = draft.recall(VACATED)
    if not vacated:
        return False
    for ended, (path, names, until) in sorted(vacated.items()):
        draft.reopen(ended)
        team = _team(draft, path)
        gangs, half = draft.state.queue.gangs, len(names) * draft.fleet.largest // 2
        lines = (line for shape in gangs if shape.gpus >= half for line in gangs[shape])
        heirs = deserving(draft, (line for line in lines if line.entries[0].charged.team is team))
        for entry in sorted(heirs, key=lambda entry: (draft.ratios.rank(entry.charged), entry.turn)):
            if start_ahead(draft, entry):
                draft.remember(VACATED, {name: left for name, left in vacated.items() if name != ended})
                draft.remember(STREAMS, {**draft.recall(STREAMS), entry.id: True})
                return True
        if until > draft.now and team and draft.ratios.is_within_allocation(team):
            draft.close(ended, Closure(draft.fleet.named(names) & ~draft.closed_hosts(), until))
    return False


def _place_of(gang: Entry) -> list[object]:
    return [gang.charged.team.path, sorted(gang.run.hosts)]


def _team(draft: Draft, path: str) -> Account | None:
    node = draft.state.budget.find(path)
    return draft.state.accounts.by_id[node.id] if node else None
