"""Unallocated work fills what is left, and its users take turns."""

from scheduler.engine.claims import Claim
from scheduler.engine.draft import Draft
from scheduler.engine.index import Entry, Line
from scheduler.engine.starting import try_start

TURNS = "turns"  # in memory: [moment, workload] of each waiting user's last unallocated start


def fill_with_unallocated(draft: Draft) -> None:
    while lines := _lines_that_fit(draft):
        # A user's priorities must sort only that user's work, so users are told apart by name first.
        users = {user: (standing(draft, user), user) for user in {line.key.user for line in lines}}
        for line in sorted(lines, key=lambda line: (users[line.key.user], line.entries[0].turn)):
            entry = line.entries[0]
            if try_start(Claim(draft, entry, tier=None)):
                _note_turn(draft, entry)
                break
        else:
            return


def _lines_that_fit(draft: Draft) -> list[Line]:
    free, hosts, by_shape = draft.holdings.free, draft.open_for[0], draft.state.queue.unallocated
    if not (by_shape and draft.lanes.having(free, 1, hosts)):
        return []
    return [line for shape in by_shape if shape.fits(free, shape.usable & hosts) for line in by_shape[shape]]


def standing(draft: Draft, user: str) -> tuple[int, int]:
    """First the user who holds the fewest unallocated GPUs, then the one whose last start is longest ago."""
    moment, workload = draft.recall(TURNS).get(user, (-1, ""))
    entry = draft.state.entries.get(workload)
    if entry and not entry.holding and not entry.workload.has_run:
        moment = -1  # that start was never carried out
    return draft.holdings.unallocated_by_user[user], moment


def _note_turn(draft: Draft, entry: Entry) -> None:
    waiting = {line.key.user for lines in draft.state.queue.unallocated.values() for line in lines}
    turns = {**draft.recall(TURNS), entry.workload.user: [draft.now, entry.id]}
    draft.remember(TURNS, {user: turn for user, turn in turns.items() if user in waiting})
