from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def batches(items: Iterable[Item], size: int = 5000) -> Iterator[list[Item]]:
    """The default size keeps an `IN (...)` within SQLite's limit on parameters."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
