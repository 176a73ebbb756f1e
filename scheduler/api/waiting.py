"""`?wait=`: holds a request until what it asks for has changed."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from django.db import connection

from scheduler.models import ClusterStatus

MOST_WAITERS = 256  # in one process; any more are answered at once
LONGEST_WAIT_SECONDS = 55  # under the minute at which proxies commonly give up
POLL_SECONDS = 0.05

_places = threading.BoundedSemaphore(MOST_WAITERS)


class _Etags:
    """Every cluster's ETags. However many requests wait, the database is asked once in each interval."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = 0.0
        self._by_cluster: dict[int, Mapping[str, Any]] = {}

    def read_after(self, moment: float, cluster_id: int, field: str) -> str:
        with self._lock:
            if self._read_at < moment:
                self._read_at = time.monotonic()
                rows = ClusterStatus.objects.values("cluster_id", "decisions_etag", "ordering_etag")
                self._by_cluster = {row["cluster_id"]: row for row in rows}
                _return_connection()
            return self._by_cluster.get(cluster_id, {}).get(field, "")


_etags = _Etags()


def wait_for_change(cluster_id: int, field: str, known: str, seconds: float) -> None:
    if not _places.acquire(blocking=False):
        return
    try:
        _return_connection()
        deadline = time.monotonic() + min(seconds, LONGEST_WAIT_SECONDS)
        while (slept_at := time.monotonic()) < deadline:
            time.sleep(POLL_SECONDS)
            if _etags.read_after(slept_at, cluster_id, field) != known:
                return
    finally:
        _places.release()


def _return_connection() -> None:
    """A waiting request must not keep a pooled connection from the pages."""
    if getattr(connection, "pool", None) and not connection.in_atomic_block:
        connection.close()
