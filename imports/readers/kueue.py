"""Kueue's ClusterQueues and Cohorts, as a tree weighted by GPU quota."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import yaml

from budgets.files import BudgetFile
from budgets.names import MAX_DEPTH, name_fault
from budgets.tree import PROGRAM, PROJECT, BudgetRow
from common.errors import Refused
from common.tables.cells import Skipped, at_line, clean, keyword, quoted
from common.tables.source import Source

KUEUE_COMMAND = "kubectl get clusterqueues,cohorts -o yaml"
DEEPEST, MOST_VALUES = 50, 1_000_000
_QUANTITY = re.compile(r"\+?(\d{1,12}(?:\.\d{0,12})?(?:[eE][-+]?\d)?|\.\d{1,12})(m|k|Ki)?", re.ASCII)
_SUFFIXES: dict[str | None, int | Fraction] = {None: 1, "m": Fraction(1, 1000), "k": 1000, "Ki": 1024}


class _Mapping(dict[Any, Any]):
    line = 1


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Remembers where each mapping stood."""

    def construct_numbered(self, node: yaml.MappingNode) -> _Mapping:
        mapping = _Mapping(self.construct_mapping(node, deep=True))
        mapping.line = node.start_mark.line + 1
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_numbered)


@dataclass
class _Member:
    name: str
    line: int
    is_cohort: bool
    cohort: str = ""
    gpus: Fraction = Fraction(0)


def read_kueue(source: Source) -> BudgetFile:
    file = BudgetFile([], source.notes())
    members: dict[tuple[bool, str], _Member] = {}
    for item in _objects(_load("".join("\n" if line.startswith("```") else line for line in source.lines()))):
        if keyword(_text(item, "kind")) not in ("clusterqueue", "cohort"):
            file.skipped.append(Skipped(item.line, "neither a ClusterQueue nor a Cohort"))
            continue
        member = _read_member(item)
        earlier = members.setdefault((member.is_cohort, member.name), member)
        if earlier is not member:
            raise at_line(member.line, f"{quoted(member.name)} is also on line {earlier.line}.")
    for member in list(members.values()):
        if member.cohort:  # naming a cohort is enough to make one
            members.setdefault((True, member.cohort), _Member(member.cohort, member.line, is_cohort=True))
    if not any(member.gpus for member in members.values()):
        raise Refused("No ClusterQueue or Cohort has a quota of GPUs (a resource such as nvidia.com/gpu).")
    families = defaultdict(list)
    for member in members.values():
        _check_depth(member, members)
        families[member.cohort].append(member)
    file.rows = list(_rows(families, "", ""))
    file.notes.append(
        "Shares follow the nominal GPU quotas. Anyone may charge a queue's node until it has people."
    )
    return file


def _load(text: str) -> list[Any]:
    try:
        _check_size(text)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise at_line(line, f"this is not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError):  # the last four: bad tags
        raise Refused("The file is not valid YAML.") from None


def _check_size(text: str) -> None:
    """Before anything is built: deep nesting would overflow the stack, and aliases multiply."""
    values = 0
    open_at: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_at.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_at.pop()
            sizes[anchor] = values - before
        if len(open_at) > DEEPEST or values > MOST_VALUES:
            raise Refused(f"The YAML is past the limits of {DEEPEST} levels and {MOST_VALUES:,} values.")


def _objects(documents: list[Any]) -> Iterator[_Mapping]:
    for document in documents:
        if isinstance(document, _Mapping) and "items" in document:
            yield from _entries(document, "items")
        elif isinstance(document, _Mapping):
            yield document
        elif document is not None:
            raise Refused(f"A document in the file is not a Kubernetes object. Make it with: {KUEUE_COMMAND}")


def _part(mapping: _Mapping, key: str) -> _Mapping:
    part = mapping.get(key) or _Mapping()
    if not isinstance(part, _Mapping):
        raise at_line(mapping.line, f"{key} must hold keys and values.")
    return part


def _entries(mapping: _Mapping, key: str) -> list[_Mapping]:
    entries = mapping.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, _Mapping) for entry in entries):
        raise at_line(mapping.line, f"{key} must be a list of objects.")
    return entries


def _text(mapping: _Mapping, *keys: str) -> str:
    value = next((mapping[key] for key in keys if mapping.get(key) is not None), "")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise at_line(mapping.line, f"{keys[0]} must be text. Put it in quotes.")
    return clean(str(value))


def _read_member(item: _Mapping) -> _Member:
    spec, is_cohort = _part(item, "spec"), keyword(item["kind"]) == "cohort"
    name = _text(_part(item, "metadata"), "name")
    cohort = _text(spec, "parentName", "parent") if is_cohort else _text(spec, "cohortName", "cohort")
    if fault := name_fault(name) or (cohort and name_fault(cohort)):
        raise at_line(item.line, fault)
    gpus = Fraction(0)
    for group in _entries(spec, "resourceGroups"):
        for flavor in _entries(group, "flavors"):
            for resource in _entries(flavor, "resources"):
                if keyword(_text(resource, "name").rpartition("/")[2]) == "gpu":
                    gpus += _read_quantity(_text(resource, "nominalQuota"), resource.line)
    return _Member(name, item.line, is_cohort, cohort, gpus)


def _read_quantity(text: str, line: int) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise at_line(line, f"the nominalQuota {quoted(text)} is not a number of GPUs.")
    return Fraction(match[1]) * _SUFFIXES[match[2]]


def _check_depth(member: _Member, members: dict[tuple[bool, str], _Member]) -> None:
    ancestor = member
    for _ in range(MAX_DEPTH):
        if not ancestor.cohort:
            return
        ancestor = members[True, ancestor.cohort]
    problem = (
        f"the cohorts above {quoted(member.name)} go round in a circle, or more than {MAX_DEPTH} levels deep."
    )
    raise at_line(member.line, problem)


def _quota(member: _Member, families: dict[str, list[_Member]]) -> Fraction:
    children = families.get(member.name, []) if member.is_cohort else []
    return sum((_quota(child, families) for child in children), member.gpus)


def _rows(families: dict[str, list[_Member]], cohort: str, prefix: str) -> Iterator[BudgetRow]:
    family = families.get(cohort, [])
    quotas = [_quota(member, families) for member in family]
    total = sum(quotas)
    for member, quota in zip(family, quotas, strict=True):
        # Queues with no quota at all share their cohort's own equally.
        share = 100 * quota / total if total else None
        yield BudgetRow(prefix + member.name, share, PROJECT if prefix else PROGRAM, line=member.line)
        if member.is_cohort:
            yield from _rows(families, member.name, f"{prefix}{member.name}/")
