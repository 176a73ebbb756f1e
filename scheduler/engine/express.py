"""The express lane: a debug workload may displace any unprotected work, within its user's allowance."""

from common.clock import DAY
from scheduler.engine.claims import Claim
from scheduler.engine.draft import Draft
from scheduler.engine.index import Entry, Piece
from scheduler.engine.reasons import Code, Reason
from scheduler.engine.starting import try_start
from scheduler.engine.state import EXPRESS_RUNS  # [user, gpus, since, protection] by workload

SPENT = "express_spent"  # in memory: the UTC `day`, and the GPU-seconds of its ended runs `by_user`

HOSTS_PER_SHELTERED = 40


class ExpressClaim(Claim):
    def covers(self, piece: Piece, host: int) -> bool:
        return True

    def stop_reason(self, victim: Piece) -> Reason:
        return Reason(Code.FOR_EXPRESS, {"protected_until": victim.entry.run.protected_until})

    def start_reason(self, victims: list[Piece]) -> Reason:
        left = allowance_left(self.draft, self.entry.workload.user)
        return Reason(Code.EXPRESS_LANE, {"gpu_seconds_left_today": left})


def settle_express_runs(draft: Draft) -> None:
    """A run that has left pays for the protected time that it used. One that never began pays nothing."""
    runs, entries = draft.recall(EXPRESS_RUNS), draft.state.entries
    if not runs:
        return
    gone = [workload for workload in runs if workload not in entries or not entries[workload].holding]
    if not gone:
        return
    spent = dict(_spent_today(draft))
    for workload in gone:
        user, gpus, since, protection = runs[workload]
        if workload not in entries or entries[workload].workload.has_run:
            spent[user] = spent.get(user, 0) + gpus * min(protection, draft.now - since)
    draft.remember(EXPRESS_RUNS, {workload: run for workload, run in runs.items() if workload not in gone})
    draft.remember(SPENT, {"day": draft.now // DAY, "by_user": spent} if spent else {})


def shelter_hosts(draft: Draft) -> None:
    """While the lane is in use, keep the last few interruptible hosts from work with long protection.

    On a crowded cluster every run would otherwise be displaced the moment that its protection ends, and debug
    work would find nothing that it may displace. The runs there go on, so no GPU stands idle for this.
    """
    few, sheltered = len(draft.slots) // HOSTS_PER_SHELTERED, 0
    if few and draft.recall(SPENT).get("day", -2) >= draft.now // DAY - 1:
        by_size, largest = draft.holdings.interruptible_by_size, draft.fleet.largest
        room = sum([counts for gpus, counts in by_size.items() if gpus <= largest], draft.lanes.everywhere)
        hosts = draft.lanes.having(room, largest, draft.open_for[draft.settings.express_runtime_seconds])
        sheltered = hosts if hosts.bit_count() <= few else 0
    draft.open_for.shelter(sheltered)


def start_express(draft: Draft, *, waited: int = 0) -> bool:
    """Start one debug workload: the oldest that can, of those queued for at least so long."""
    debug, room = draft.state.queue.debug, draft.holdings.unprotected
    if not debug:
        return False
    heads = [line.entries[0] for shape in debug if shape.fits(room, shape.usable) for line in debug[shape]]
    for entry in sorted(heads, key=lambda entry: entry.age):
        if draft.now - entry.workload.waiting_since < waited or not has_allowance(draft, entry):
            continue
        if try_start(ExpressClaim(draft, entry, draft.state.accounts.root.interruptible)):
            run = [entry.workload.user, entry.workload.gpus, draft.now, entry.protection]
            draft.remember(EXPRESS_RUNS, {**draft.recall(EXPRESS_RUNS), entry.id: run})
            return True
    return False


def has_allowance(draft: Draft, entry: Entry) -> bool:
    user, gpus = entry.workload.user, entry.workload.gpus
    held = sum(run[1] for run in draft.recall(EXPRESS_RUNS).values() if run[0] == user)
    return held + gpus <= draft.fleet.largest and gpus * entry.protection <= allowance_left(draft, user)


def allowance_left(draft: Draft, user: str) -> int:
    promised = sum(run[1] * run[3] for run in draft.recall(EXPRESS_RUNS).values() if run[0] == user)
    return draft.settings.express_gpu_seconds_a_day - _spent_today(draft).get(user, 0) - promised


def _spent_today(draft: Draft) -> dict[str, int]:
    spent = draft.recall(SPENT)
    return spent["by_user"] if spent.get("day") == draft.now // DAY else {}
