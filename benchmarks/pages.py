"""Every page, with 2,000 nodes and a year of history, on PostgreSQL.

    python -m benchmarks.pages [--days 365] [--queued 1000] [--repeats 20] [--only TEXT] [--keep FILE]

The pages are those of the permission table, which has them all. Each is timed in process, through all
middleware, after one request that warms the caches. Its queries are also counted on a lab of 180 nodes and
14 days.
Building the year takes minutes: with --keep and DATABASE_URL, it is built once and described in FILE.
"""

import argparse
import json
import math
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import time_machine

from common import clock
from fairhours.startup import start_django
from tests.support.service import scratch_database

TARGET_MS = 300
# Heavier views of some of the same pages.
MORE = [
    "usage/?hours=8760",
    "usage/{program}/",
    "usage/{program}/runs/?hours=8760",
    "budget/{program}/",
    "history/?node={program}",
    "queue/?show=running",
    "queue/?show=decisions",
    "waits/?days=30",
    "what-if/?gpus=64&hours=8",
]


class Timing(NamedTuple):
    wall_ms: float
    cpu_ms: float
    queries: int


def addresses(only: str) -> list[str]:
    from tests.permissions.table import PAGES, C
    from tests.support.live import ANA

    every = [row.path for row in PAGES if row.method == "GET"] + [f"{C}/{page}" for page in MORE]
    return [path.replace(C, "/clusters/big").replace(ANA, "{account}") for path in every if only in path]


def build(days: int, queued: int, *, small: bool = False) -> dict[str, Any]:
    from benchmarks.big_lab import BIG, USUAL, build_big_lab
    from benchmarks.busy_lab import make_busy

    shape, now = USUAL if small else BIG, clock.now()
    cluster = build_big_lab(now, days=days, shape=shape)
    # No background task may start: it would run beside the measuring.
    with time_machine.travel(now, tick=False), mock.patch("common.background._start"):
        return {"now": now, **make_busy(cluster, shape, days, queued)}


def measure(things: dict[str, Any], pages: list[str], repeats: int) -> dict[str, Timing]:
    from django.db import connection

    from benchmarks.busy_lab import VIEWER
    from tests.support.lab import signed_in

    queries = []

    def counted(execute: Any, *arguments: Any) -> Any:
        queries.append(None)
        return execute(*arguments)

    def once(path: str) -> Timing:
        queries.clear()
        wall, cpu = time.perf_counter(), time.process_time()
        reply = client.get(path)
        assert reply.status_code < 400, (path, reply.status_code)
        return Timing(1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu), len(queries))

    timings = {}
    with time_machine.travel(things["now"], tick=False), connection.execute_wrapper(counted):
        client = signed_in(VIEWER)
        for page in pages:
            _warm_up, *taken = (once(page.format_map(things)) for _ in range(repeats + 1))
            timings[page] = Timing(
                *(sorted(column)[math.ceil(0.95 * repeats) - 1] for column in zip(*taken, strict=True))
            )
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--queued", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--only", default="")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        if arguments.keep and not os.environ.get("DATABASE_URL"):
            parser.error("--keep needs DATABASE_URL, of a database for this alone")
        database = os.environ["DATABASE_URL"] if arguments.keep else stack.enter_context(scratch_database())
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(
            DATABASE_URL=database, FAIRHOURS_DATA=folder, REDIS_URL="", FAIRHOURS_HOSTS="testserver"
        )
        start_django()
        from django.contrib.auth.models import User
        from django.core.management import call_command

        pages = addresses(arguments.only)
        if arguments.keep and arguments.keep.exists():
            things = json.loads(arguments.keep.read_text())
        else:
            if User.objects.exists():
                parser.error("the database is not empty")
            on_small = measure(build(14, 100, small=True), addresses(""), 1)
            call_command("flush", interactive=False, verbosity=0)
            things = build(arguments.days, arguments.queued)
            things["small"] = {page: timing.queries for page, timing in on_small.items()}
            if arguments.keep:
                arguments.keep.write_text(json.dumps(things))
        timings = measure(things, pages, arguments.repeats)

    print("p95 ms  CPU ms  queries  on the small lab  page")
    for page, (wall, cpu, queries) in sorted(timings.items(), key=lambda entry: -entry[1].wall_ms):
        print(f"{wall:6.0f}  {cpu:6.0f}  {queries:7}  {things['small'].get(page, ''):16}  {page}")
    within = sum(timing.wall_ms <= TARGET_MS for timing in timings.values())
    print(f"{within} of {len(timings)} pages answer within {TARGET_MS} ms at p95. CPU is this process's.")


if __name__ == "__main__":
    main()
