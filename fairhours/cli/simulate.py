from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.clock import DAY, HOUR
from common.errors import Refused

if TYPE_CHECKING:
    from budgets.tree import Budget
    from scheduler.simulation.options import Options
    from scheduler.simulation.result import Simulation
    from scheduler.simulation.trace import TraceWorkload

app = typer.Typer()

MAX_DAYS = 36_500


@app.command()
def simulate(
    budget: Annotated[Path, typer.Option(help="The budget: a table with the columns path and share.")],
    trace: Annotated[Path, typer.Option(help="The workloads: a CSV file, plain or gzipped.")],
    gpus: Annotated[int, typer.Option(help="The size of the cluster.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    days: Annotated[
        float | None, typer.Option(help="Stop after so many days.", show_default="until all is done")
    ] = None,
    policy: Annotated[str, typer.Option(help="fair-share, fifo, priority, wfq or drr.")] = "fair-share",
    placement: Annotated[str, typer.Option(help="best-fit or spread.")] = "best-fit",
    host_gpus: Annotated[int, typer.Option(help="GPUs on each host.")] = 8,
    window_days: Annotated[float, typer.Option(help="How far back usage counts.")] = 7,
    cap_hours: Annotated[float, typer.Option(help="The longest minimum runtime.")] = 8,
    margin: Annotated[int, typer.Option(help="The lead in usage ratio, in percent, that preempts.")] = 20,
    tick: Annotated[int, typer.Option(help="Seconds between the moments when decisions can be made.")] = 10,
    every_tick: Annotated[
        bool, typer.Option("--every-tick", help="Plan at every tick, even if nothing has changed. Slow.")
    ] = False,
    start_delay: Annotated[int, typer.Option(help="Seconds from a decision to its effect.")] = 10,
    restart_cost: Annotated[int, typer.Option(help="Seconds added to a workload at each resume.")] = 120,
    faults: Annotated[str, typer.Option(help="Host failures to simulate. Only none.")] = "none",
    seed: Annotated[int, typer.Option(help="Seeds the faults. Nothing else is random.")] = 0,
    from_day: Annotated[float, typer.Option(help="The day from which the summary counts.")] = 0,
    team_depth: Annotated[int, typer.Option(min=1, max=8, help="The depth of the summary's teams.")] = 2,
) -> None:
    """Play a trace through the scheduler, and write runs.csv and summary.json. Needs no database."""
    from scheduler.engine import Settings
    from scheduler.simulation.options import Options
    from scheduler.simulation.output import write_runs, write_summary
    from scheduler.simulation.summary import summarise

    if faults != "none":
        raise Refused(f"--faults {faults} is not available. The only choice is none.")
    settings = Settings(
        policy=policy,
        placement=placement,
        window_seconds=to_seconds(window_days, DAY, "--window-days"),
        min_runtime_cap=to_seconds(cap_hours, HOUR, "--cap-hours"),
        margin_percent=margin,
    )
    options = Options(
        gpus=gpus,
        host_gpus=host_gpus,
        settings=settings,
        until=None if days is None else to_seconds(days, DAY, "--days"),
        tick=tick,
        start_delay=start_delay,
        restart_cost=restart_cost,
        every_tick=every_tick,
    )
    start = to_seconds(from_day, DAY, "--from-day")
    if options.until is not None and start >= options.until:
        raise Refused("--from-day must come before --days.")
    tree, workloads = read_inputs(budget, trace)
    make_folder(out)

    simulation = simulate_with_progress(tree, workloads, options, "Simulating")
    summary = summarise(simulation, start=start, team_depth=team_depth)
    try:
        write_runs(simulation, out / "runs.csv")
        write_summary(summary, out / "summary.json")
    except OSError as error:
        raise Refused(f"Can't write to {out}: {error.strerror}.") from None
    for note in _notes(simulation, start):
        typer.echo(f"Note: {note}", err=True)
    _print_headlines(summary)
    typer.echo(f"The results are in {out}")


def to_seconds(amount: float, unit: int, flag: str) -> int:
    if not 0 <= amount * unit <= MAX_DAYS * DAY:  # also refuses nan
        raise Refused(f"{flag} must be from 0 to {MAX_DAYS * DAY // unit:,}.")
    return round(amount * unit)


def read_inputs(budget: Path, trace: Path) -> tuple["Budget", list["TraceWorkload"]]:
    from budgets.files import read_budget
    from budgets.tree import Budget
    from scheduler.simulation.trace import read_trace

    reading = budget
    try:
        tree = Budget.from_rows(read_budget(budget.read_bytes()).rows)
        reading = trace
        return tree, read_trace(trace)
    except OSError as error:
        raise Refused(f"Can't read {reading}: {error.strerror}.") from None
    except Refused as refusal:
        raise Refused(f"{reading}: {refusal.message}", field=refusal.field) from None


def make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"Can't make the folder {out}: {error.strerror}.") from None


def simulate_with_progress(
    budget: "Budget", trace: list["TraceWorkload"], options: "Options", label: str
) -> "Simulation":
    from rich.console import Console
    from rich.progress import Progress

    from scheduler.simulation import simulator

    with Progress(console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task(label, total=1)
        return simulator.simulate(budget, trace, options, lambda part: bar.update(task, completed=part))


def _notes(simulation: "Simulation", start: int) -> list[str]:
    lives, notes = simulation.lives.values(), []
    if never := [life for life in lives if life.never]:
        first = never[0]
        notes.append(
            f"{len(never):,} of the workloads can never run, such as {first.workload.id}: {first.never}."
        )
    if strays := [life.workload for life in lives if life.account is None]:
        notes.append(
            f"{len(strays):,} of the workloads run unallocated, as their account is not in the budget, "
            f"such as {strays[0].id} on {strays[0].account}."
        )
    if start and start >= simulation.end:
        notes.append("Everything was done before --from-day, so the summary covers nothing.")
    return notes


def _print_headlines(summary: dict) -> None:
    for label, key, form in (
        ("Owed hours delivered", "owed_delivered", "{:.1%}"),
        ("Worst team", "worst_team", "{:.1%}"),
        ("Occupancy", "occupancy", "{:.1%}"),
        ("Funded wait, p90", "funded_wait_p90", "{:,} s"),
        ("Debug wait, p90", "debug_wait_p90", "{:,} s"),
        ("Large in-budget wait, p90", "large_in_budget_wait_p90", "{:,} s"),
        ("Preemptions per 1,000 GPU-h", "funded_preemptions_per_1000_gpu_hours", "{:.1f}"),
    ):
        if summary[key] is not None:
            typer.echo(f"{label:<29}{form.format(summary[key])}")
