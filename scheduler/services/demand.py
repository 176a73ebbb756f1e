"""Keeps the spans of demand in step with the workloads."""

from collections import defaultdict
from dataclasses import dataclass

from accounting.models import DemandSpan
from accounting.services.record import save_demand
from budgets.models import Cluster
from common.batches import batches


@dataclass(frozen=True, slots=True)
class Ask:
    """What a workload has asked for, as of `moment`."""

    terms: tuple[int, int] | None  # account and GPUs; None if it is no demand
    moment: int
    since: int  # counts only where no span covers that time yet
    until: int | None  # None while it still asks


class DemandBook:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._asks: dict[str, list[Ask]] = defaultdict(list)
        self._new: list[DemandSpan] = []
        self._changed: dict[int, DemandSpan] = {}

    def note(self, key: str, ask: Ask) -> None:
        self._asks[key].append(ask)

    def save(self) -> None:
        for keys in batches(self._asks):
            spans = DemandSpan.objects.filter(cluster=self._cluster, workload__in=keys, source="")
            latest = {span.workload: span for span in spans.order_by("started", "pk")}
            for key in keys:
                last = latest.get(key)
                for ask in self._asks[key]:
                    last = self._follow(key, last, ask)
        save_demand(self._cluster, new=self._new, changed=list(self._changed.values()))

    def _follow(self, key: str, last: DemandSpan | None, ask: Ask) -> DemandSpan | None:
        """Bring a workload's spans up to date, and give the latest."""
        since = ask.since
        if last and last.ended is None:
            if ask.until is None and ask.terms == (last.account_id, last.gpus):
                return last
            self._end(last, ask.moment if ask.until is None else ask.until)
        elif last and last.ended and ask.until is not None and last.started <= ask.until < last.ended:
            self._end(last, ask.until)  # a late report knows better than our guess
        if last and last.ended is not None:
            since = max(since, last.ended)
        if not ask.terms or (ask.until is not None and ask.until <= since):
            return last
        account, gpus = ask.terms
        self._new.append(
            DemandSpan(workload=key, account_id=account, gpus=gpus, started=since, ended=ask.until)
        )
        return self._new[-1]

    def _end(self, span: DemandSpan, moment: int) -> None:
        span.ended = max(span.started, moment)
        if span.pk:
            self._changed[span.pk] = span
