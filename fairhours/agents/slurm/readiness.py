"""Which pending jobs could run now if they were given GPUs. The others are no demand."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from fairhours.agents.slurm import holds
from fairhours.agents.slurm.jobs import HOLDING_STATES, OUTCOMES, Job

_DEPENDENCY = re.compile(r"(after|afterok|afterany):(\d+(?:_\d+)?)\(unfulfilled\)")


def ready_jobs(
    pending: Iterable[Job], jobs: Mapping[str, Job], limits: Mapping[str, int], now: int
) -> set[str]:
    """`jobs` are all of Slurm's; `limits` say how many tasks of an array may run at once."""
    taken = Counter(job.array for job in jobs.values() if job.array in limits and job.state in HOLDING_STATES)
    ready = set()
    for job in pending:
        if not _is_free_to_run(job, now) or (job.dependency and not _dependency_is_met(job.dependency, jobs)):
            continue
        if job.array in limits:
            if taken[job.array] >= limits[job.array]:
                continue
            taken[job.array] += 1
        ready.add(job.id)
    return ready


def _is_free_to_run(job: Job, now: int) -> bool:
    if job.priority == 0 and not holds.waits_for_us(job):
        return False
    # A requeued job's start time is only the delay that Slurm adds, and a release lifts that.
    return job.eligible != holds.OWNER_HOLD if job.restarts else (job.eligible or 0) <= now


def _dependency_is_met(dependency: str, jobs: Mapping[str, Job]) -> bool:
    """Slurm looks at a held job's dependencies only once a minute, so the plain kinds are judged here."""
    combine = any if "?" in dependency else all
    return combine(_is_met(part, jobs) for part in re.split("[,?]", dependency))


def _is_met(part: str, jobs: Mapping[str, Job]) -> bool:
    found = _DEPENDENCY.fullmatch(part)
    if not found or not (other := jobs.get(found[2])):
        return False
    if found[1] == "afterok":
        return other.state == "COMPLETED"
    return other.state in OUTCOMES or (found[1] == "after" and other.state in HOLDING_STATES)
