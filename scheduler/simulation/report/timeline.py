"""A row for each GPU. There are far too many runs for plotly, so timeline.js paints them on a canvas."""

import gzip
import json
from base64 import b64encode
from typing import Any

from scheduler.simulation.report.page import Markup, asset, tag
from scheduler.simulation.result import SimulatedRun, Simulation

COLOURS = {"protected": "#2b4590", "interruptible": "#7fb2f0", "unallocated": "#f2b354"}
MOVES = {"earlier": "Earlier", "later": "Later", "in": "Zoom in", "out": "Zoom out", "all": "All days"}


def protected_gpus(simulation: Simulation, run: SimulatedRun) -> int:
    """An elastic run is protected only at its minimum."""
    return simulation.lives[run.workload].workload.min_gpus or run.gpus


def timeline(simulation: Simulation, team_depth: int) -> Markup:
    data = json.dumps(_columns(simulation, team_depth), separators=(",", ":")).encode()
    packed = b64encode(gzip.compress(data, compresslevel=4, mtime=0)).decode()
    keys = (tag("span", tag("i", style=f"background: {c}"), name.capitalize()) for name, c in COLOURS.items())
    controls = tag(
        "div",
        tag("div", *keys, tag("span", tag("i"), "Idle"), class_="legend"),
        tag("select", name="hosts", aria_label="Hosts to show"),
        tag("select", name="team", aria_label="Team to pick out"),
        *(tag("button", label, type="button", value=move) for move, label in MOVES.items()),
        class_="controls",
    )
    return tag(
        "div",
        tag("script", Markup(packed), type="application/gzip"),
        controls,
        tag("output", class_="muted"),
        tag("canvas", role="img", aria_label="What each GPU held over time"),
        tag("div", class_="selection", hidden=""),
        tag("div", class_="tip", hidden=""),
        tag("script", asset("timeline.js")),
        id="timeline",
        data_chart="loading",
    )


def _columns(simulation: Simulation, team_depth: int) -> dict[str, Any]:
    """By column, with lengths in place of ends and numbers in place of names, which packs small."""
    hosts, runs, budget = simulation.options.hosts(), simulation.runs, simulation.budget
    host_numbers = {host.name: number for number, host in enumerate(hosts)}
    lives = [life for life in simulation.lives.values() if life.runs]
    life_numbers = {life.workload.id: number for number, life in enumerate(lives)}
    accounts = {life.workload.account: life.account for life in lives}
    account_numbers = {path: number for number, path in enumerate(accounts)}
    return {
        "end": simulation.end,
        "colours": COLOURS,
        "hosts": [{"name": host.name, "gpus": host.gpus} for host in hosts],
        "accounts": [
            {"path": path, "team": node_id and budget.team_of(node_id, team_depth).path}
            for path, node_id in accounts.items()
        ],
        "workloads": {
            "id": [life.workload.id for life in lives],
            "account": [account_numbers[life.workload.account] for life in lives],
            "funded": [int(life.funded) for life in lives],
            "minGpus": [life.workload.min_gpus or 0 for life in lives],
        },
        "runs": {
            "workload": [life_numbers[run.workload] for run in runs],
            "start": [run.start for run in runs],
            "seconds": [run.end - run.start for run in runs],
            "protectedSeconds": [max(0, min(run.protected_until, run.end) - run.start) for run in runs],
            "outcome": [run.outcome for run in runs],
            "hosts": [[(host_numbers[name], gpus) for name, gpus in run.hosts.items()] for run in runs],
        },
    }
