"""The trace format: a table with a row for each workload, and times in seconds from 0."""

from dataclasses import dataclass


@dataclass(slots=True)
class TraceWorkload:
    id: str
    submitted: int
    account: str
    gpus: int
    duration: int  # the running time that it needs
    min_runtime: int = 3600
    resumable: bool = True
    after: str | None = None  # joins the queue only when that workload has ended
    cancelled: int | None = None  # when its owner gives up on it
    kind: str = ""  # a label for reports
    priority: int = 0
    min_gpus: int | None = None
    interactive: bool = False
    gpus_per_host: int | None = None
