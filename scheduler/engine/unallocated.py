"""Unallocated work fills what is left, and its users take turns."""

from scheduler.engine.claims import Claim
from scheduler.engine.draft import Draft
from scheduler.engine.index import Entry, Line
from scheduler.engine.starting import try_start

TURNS = "turns"  # in memory: [moment, workload] of each waiting user's last unallocated start


def fill_with_unallocated(draft: Draft) -> None:
    holdings = draft.state.holdings
    lines = list(draft.state.queue.unallocated)
    while lines and draft.lanes.having(holdings.free, 1, draft.fleet.up):
        shapes = {line.shape for line in lines}
        fitting = {shape for shape in shapes if shape.fits(holdings.free, shape.usable)}
        lines = [line for line in lines if line.entries and line.shape in fitting]
        lines.sort(key=lambda line: _turn(draft, line), reverse=True)
        while lines:
            entry = lines[-1].entries[0]
            if try_start(Claim(draft, entry, tier=None)):
                _note_turn(draft, entry)
                break
            lines.pop()


def standing(draft: Draft, user: str) -> tuple[int, int]:
    """First the user who holds the fewest unallocated GPUs, then the one whose last start is longest ago."""
    moment, workload = draft.recall(TURNS).get(user, (-1, ""))
    entry = draft.state.entries.get(workload)
    if entry and not entry.holding and not entry.workload.has_run:
        moment = -1  # that start was never carried out
    return draft.state.holdings.unallocated_by_user[user], moment


def _turn(draft: Draft, line: Line) -> tuple[object, ...]:
    """A user's priorities must sort only that user's work, so users are told apart by name first."""
    return standing(draft, line.key.user), line.key.user, line.entries[0].turn


def _note_turn(draft: Draft, entry: Entry) -> None:
    waiting = {line.key.user for line in draft.state.queue.unallocated}
    turns = {**draft.recall(TURNS), entry.workload.user: [draft.now, entry.id]}
    draft.remember(TURNS, {user: turn for user, turn in turns.items() if user in waiting})
