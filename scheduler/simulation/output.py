"""The files that a simulation leaves in its folder."""

import csv
import json
from pathlib import Path
from typing import Any

from scheduler.simulation.result import Simulation


def write_runs(simulation: Simulation, path: Path) -> None:
    """Ids stay exactly as the trace has them, so that programs can join the two files."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["workload", "start", "end", "hosts", "outcome"])
        for run in simulation.runs:
            hosts = " ".join(f"{host}:{gpus}" for host, gpus in run.hosts.items())
            writer.writerow([run.workload, run.start, run.end, hosts, run.outcome])


def write_summary(summary: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
