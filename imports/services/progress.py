"""Lets a page watch a task, even while the task is inside one long transaction."""

import time
from typing import Self

from django.db import connection, connections

from common import clock
from imports.models import Watched


class Reporter:
    """A `Progress` that writes to the row, once a second at most.

    Inside a transaction it writes by a connection of its own. SQLite allows no second writer, so there the
    page stays at the last figure before the transaction.
    """

    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self._due = time.monotonic() + 1
        self._beside = connections.create_connection("default")  # connects on first use

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._beside.close()

    def __call__(self, stage: str, done: float) -> None:
        if time.monotonic() >= self._due:
            self.announce(stage, done)

    def announce(self, stage: str, done: float = 0) -> None:
        self._due = time.monotonic() + 1
        if connection.in_atomic_block and connection.vendor != "postgresql":
            return
        table = connection.ops.quote_name(self.watched._meta.db_table)
        with (self._beside if connection.in_atomic_block else connection).cursor() as cursor:
            cursor.execute(
                f"UPDATE {table} SET stage = %s, progress = %s, heard_at = %s WHERE id = %s",
                [stage, done, clock.now(), self.watched.pk],
            )
