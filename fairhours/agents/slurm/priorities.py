"""`order` mode: the head of our queue gets Slurm's highest priorities, and Slurm does the rest."""

from collections.abc import Iterable, Mapping

from fairhours.agents.slurm import commands
from fairhours.agents.slurm.jobs import Job

# Each change costs the controller a request, and a start moves every job behind it, so only the
# head is ranked. Slurm's scheduler looks no deeper than this by default.
HEAD = 100
LOWEST_PRIORITY = 4_000_000_000


def apply_order(order: Iterable[str], jobs: Mapping[str, Job]) -> None:
    """A held job is left alone, since a priority would release it."""
    waiting = {id: job for id, job in jobs.items() if job.is_pending and job.priority}
    head = [id for id in order if id in waiting][:HEAD]
    # Slurm cannot be given a priority back without a hold, so those that left the head wait just behind it.
    wanted = {id: LOWEST_PRIORITY for id, job in waiting.items() if job.priority > LOWEST_PRIORITY}
    wanted |= {id: LOWEST_PRIORITY + HEAD - place for place, id in enumerate(head)}
    changes = [
        f"update JobId={id} Priority={new}\n" for id, new in wanted.items() if new != waiting[id].priority
    ]
    if changes:
        commands.run("scontrol", script="".join(changes))
