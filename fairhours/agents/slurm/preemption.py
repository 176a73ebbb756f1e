"""Stopping a job: a warning, a grace period, and then a requeue, or a cancel if it cannot resume."""

import logging
from collections.abc import Mapping
from typing import Any

from fairhours.agents.backend import BackendError
from fairhours.agents.slurm import commands, holds
from fairhours.agents.slurm.jobs import HOLDING_STATES, Job, read_jobs
from fairhours.agents.state import State

log = logging.getLogger(__name__)


class Preemptions:
    """A stop that has begun is saved, and is finished whatever becomes of the agent or the service."""

    def __init__(self, state: State, signal: str) -> None:
        self._state, self._signal = state, signal
        self._stops: dict[str, dict[str, Any]] = state.memory.setdefault("stops", {})

    def __contains__(self, id: str) -> bool:
        return id in self._stops

    def begin(self, id: str, started: int, grace_seconds: int, why: str, now: float) -> None:
        job = read_jobs(f"--jobs={id}").get(id)  # afresh: one that has just finished must not be requeued
        if not job or job.state not in HOLDING_STATES or job.started != started:
            return
        if job.is_heterogeneous:
            raise BackendError("Heterogeneous jobs are left to Slurm.")
        stop = {"run": started, "restarts": job.restarts, "deadline": now + grace_seconds, "ended": None}
        self._stops.setdefault(id, stop)
        self._state.save()
        try:
            if job.batch:
                commands.run("scancel", "--full", f"--signal={self._signal}", id)
            else:  # a signal would end its shell at once
                commands.run("scontrol", "notify", id, f"This job ends in {grace_seconds} seconds. {why}")
        except BackendError as error:
            log.warning("Job %s could not be warned: %s", id, error)

    def advance(self, jobs: Mapping[str, Job], now: float) -> bool:
        """End the runs whose time has come. Returns whether the queue has changed."""
        changed = False
        for id, stop in self._stops.items():
            job = jobs.get(id)
            if job is None or stop["ended"]:
                continue
            if job.restarts > stop["restarts"]:  # it requeued itself, or we crashed just after doing so
                stop["ended"] = max(stop["run"], min(job.submitted, int(now)))
            elif job.started == stop["run"] and _is_due(job, stop["deadline"], now):
                try:
                    _end(job)
                except BackendError as error:
                    log.warning("Job %s could not be stopped: %s", id, error)
                else:
                    stop["ended"] = int(now) if job.state in HOLDING_STATES else job.ended or int(now)
                    changed = True
        return changed

    def ended(self) -> dict[str, int]:
        return {id: stop["ended"] for id, stop in self._stops.items() if stop["ended"]}

    def keep_only(self, live: Mapping[str, int]) -> None:
        """Forget the stops of all but these runs, given as job and start."""
        for id in [id for id, stop in self._stops.items() if live.get(id) != stop["run"]]:
            del self._stops[id]


def _is_due(job: Job, deadline: float, now: float) -> bool:
    # A warned job that fails may have died of the warning. One that completes has done its work.
    return now >= deadline if job.state in HOLDING_STATES else job.state == "FAILED"


def _end(job: Job) -> None:
    if job.is_resumable:
        holds.mark([job])  # it may have started before the agent took charge
        commands.run("scontrol", "requeuehold", job.id)
    elif job.state in HOLDING_STATES:
        commands.run("scancel", job.id)
