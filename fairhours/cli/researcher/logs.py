import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairhours.cli.researcher.connection import (
    ClusterOption,
    ExitCode,
    JsonOption,
    WorkloadArgument,
    choose_cluster,
    connect,
)
from fairhours.cli.researcher.display import harmless, print_json, tell

if TYPE_CHECKING:
    from fairhours.client import Client, Logs

POLL_SECONDS = 1


def logs(
    workload: WorkloadArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until it ends; exit with 1 if it fails.")
    ] = False,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print what a submitted workload has written, in all its runs."""
    with connect() as client:
        cluster = choose_cluster(client, cluster)
        pages = pages_of(client, cluster, workload, follow=follow)
        if as_json and not follow:
            read = list(pages)
            chunks = [chunk for page in read for chunk in page["chunks"]]
            print_json({**read[-1], "offset": read[0]["offset"], "chunks": chunks})
        else:
            print_pages(pages, as_json=as_json)
        if follow:
            exit_as(client.workload(cluster, workload))


def pages_of(client: "Client", cluster: str, workload: str, *, follow: bool) -> Iterator["Logs"]:
    """Once it has begun, following outlasts a restart of the service."""
    from fairhours.client import Unreachable

    page = client.logs(cluster, workload)
    yield page
    away = False
    while page["more"] or (follow and not page["ended"]):
        if away or not page["more"]:
            time.sleep(POLL_SECONDS)
        try:
            page, away = client.logs(cluster, workload, offset=page["next_offset"]), False
        except Unreachable as error:
            if not follow:
                raise
            if not away:
                tell(f"Still trying. {error}")
            away = True
        else:
            yield page


def print_pages(pages: Iterable["Logs"], *, as_json: bool) -> None:
    """As text, a heading marks each change of host. As JSON, each page with news is one line."""
    host, line_is_open, expected = None, False, 0
    for page in pages:
        if page["offset"] > expected:
            tell("Earlier output has been dropped: the service keeps only the end of a long log.")
        expected = page["next_offset"]
        if as_json:
            if page["chunks"] or page["ended"]:
                print_json(page, indent=None)
            continue
        # A script that reads the output of a single host gets nothing else.
        name_first = sys.stdout.isatty() or len({chunk["host"] for chunk in page["chunks"]}) > 1
        for chunk in page["chunks"]:
            if chunk["host"] != host and (host or name_first):
                sys.stdout.write("\n" * line_is_open + f"==> {harmless(chunk['host'])} <==\n")
            sys.stdout.write(harmless(chunk["text"], keep="\n\r\t"))
            host, line_is_open = chunk["host"], not chunk["text"].endswith("\n")
        sys.stdout.flush()


def exit_as(workload: dict[str, Any]) -> None:
    if workload["state"] != "finished":
        how = "was cancelled" if workload["state"] == "cancelled" else workload["state"]
        tell(f"{workload['id']} {how}. {workload['note']}".strip())
        raise typer.Exit(ExitCode.WORKLOAD_FAILED)
