"""Previews and applies a tree, whichever program it came from."""

from fractions import Fraction
from typing import Any

from budgets.files import BudgetFile, read_budget
from budgets.models import Cluster
from budgets.services.whole_budget import Difference, apply_budget, preview_budget
from budgets.timeline import budget_at
from common import clock
from common.tables.source import Source
from imports.readers.formats import Format
from imports.readers.history import SkippedLines
from imports.services.options import Order, Outcome


def read_tree(source: Source, file_format: Format, cluster: Cluster | None) -> BudgetFile:
    if file_format.read_tree:
        return file_format.read_tree(source)
    standing = {node.path: node.own_share for node in budget_at(cluster, clock.now())} if cluster else {}
    with source.open() as file:
        return read_budget(file.read(), standing=standing)


def take_tree(file: BudgetFile, cluster: Cluster, order: Order | None) -> Outcome:
    if order:
        preview = apply_budget(
            cluster,
            file.rows,
            actor=order.actor,
            reason=order.reason,
            version=order.version,
            archive=True,
            summary=f"Imported {order.filename}",
        )
    else:
        preview = preview_budget(cluster, file.rows, archive=True)
    nodes = [
        {
            "path": node.path,
            "kind": node.kind,
            "share": _percent(node.share),
            "cluster_share": _percent(node.cluster_share * 100),
        }
        for node in preview.budget
    ]
    findings = {
        "notes": file.notes + preview.notes,
        "changes_nothing": preview.changes_nothing,
        "version": preview.version,
        "nodes": nodes,
        "added": list(map(_difference, preview.added)),
        "changed": list(map(_difference, preview.changed)),
        "archived": list(map(_difference, preview.archived)),
    }
    return Outcome(findings, SkippedLines(file.skipped), preview.change)


def _percent(share: Fraction) -> float:
    return round(float(share), 9)


def _difference(difference: Difference) -> dict[str, Any]:
    return {
        "path": difference.path,
        "kind": difference.kind,
        "before": None if difference.before is None else _percent(difference.before),
        "after": _percent(difference.after),
        "also": list(difference.also),
    }
