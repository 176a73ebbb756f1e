"""Time and peak memory of `fairhours simulate`, with reading the trace and writing all three files.

    python -m benchmarks.simulator [lab] [crowded] [philly] [generated] [scaling]

lab, crowded and philly are reference workloads in ../shared/workloads. generated is an invented lab of the
size of the first. scaling runs a smaller one for 7 days and for 70. The default is lab, philly and scaling.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = {"lab": (1024, 37), "crowded": (1024, 37), "philly": (1280, 61)}  # GPUs and days
SCALING_GPUS, SCALING_DAYS = 256, 7


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def fairhours(command: str, **flags: object) -> Cost:
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "fairhours", command, *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output.decode())
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def simulate(name: str, folder: Path, gpus: int, days: int) -> Cost:
    with TemporaryDirectory() as out:
        trace = next(folder.glob("trace.csv*"))
        cost = fairhours("simulate", budget=folder / "budget.csv", trace=trace, gpus=gpus, days=days, out=out)
        report_megabytes = Path(out, "report.html").stat().st_size / 1e6
    print(
        f"{name:<10}{gpus:>6,} GPUs {days:>3} days {cost.wall_seconds:>7.1f} s wall "
        f"{cost.cpu_seconds:>7.1f} s CPU "
        f"{cost.peak_megabytes:>5.0f} MB peak, report.html {report_megabytes:.1f} MB",
        flush=True,
    )
    return cost


def simulate_generated(gpus: int, days: int) -> Cost:
    with TemporaryDirectory() as folder:
        fairhours("generate", gpus=gpus, days=days, out=folder)
        return simulate("generated", Path(folder), gpus, days)


def main(names: list[str]) -> None:
    for name in names:
        folder = ROOT.parent / "shared" / "workloads" / name
        if name == "scaling":
            short, long = (simulate_generated(SCALING_GPUS, times * SCALING_DAYS) for times in (1, 10))
            print(f"Ten times the days took {long.cpu_seconds / short.cpu_seconds:.1f} times the CPU time.")
        elif name == "generated":
            simulate_generated(*REFERENCE["lab"])
        elif name not in REFERENCE:
            sys.exit(__doc__)
        elif folder.is_dir():
            simulate(name, folder, *REFERENCE[name])
        else:
            print(f"{name}: skipped, since {folder} is not there")


if __name__ == "__main__":
    main(sys.argv[1:] or ["lab", "philly", "scaling"])
