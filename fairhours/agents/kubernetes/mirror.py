"""A copy of one kind of object that a watch keeps fresh, so that a cycle lists nothing."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from fairhours.agents.backend import BackendError
from fairhours.agents.kubernetes.api import Api, Json

T = TypeVar("T")

RETRY_SECONDS = 2


class Mirror(Generic[T]):
    """`read` keeps what matters of an object; its second argument says whether it has just been deleted."""

    def __init__(self, api: Api, path: str, read: Callable[[Json, bool], T]) -> None:
        self._api, self._path, self._read = api, path, read
        self._lock = threading.Lock()
        self._objects: dict[str, T] = {}
        self._deleted: list[T] = []
        self._problem: str | None = None
        self._closed = threading.Event()
        self._version = self._list()
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def check(self) -> None:
        if self._problem:
            raise BackendError(self._problem)

    def peek(self) -> list[T]:
        with self._lock:
            return list(self._objects.values())

    def take(self) -> list[T]:
        """Every object, and once more those deleted since the last call: a short life is not missed."""
        with self._lock:
            deleted, self._deleted = self._deleted, []
            return [*deleted, *self._objects.values()]

    def _list(self) -> str:
        objects: dict[str, T] = {}
        for page in self._api.list(self._path):
            objects |= {item["metadata"]["uid"]: self._read(item, False) for item in page["items"]}
        with self._lock:
            self._objects = objects
        return page["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                if self._problem:
                    self._version = self._list()
                    self._problem = None
                for event in self._api.watch(self._path, self._version):
                    if self._closed.is_set():
                        return
                    self._apply(event["type"], event["object"])
            except Exception as error:  # were this thread to die, the agent would act on an old picture
                self._problem = f"Lost sight of {self._path}: {error}"
                self._closed.wait(RETRY_SECONDS)

    def _apply(self, kind: str, item: Json) -> None:
        self._version = item["metadata"]["resourceVersion"]
        if kind == "BOOKMARK":
            return
        kept = self._read(item, kind == "DELETED")
        with self._lock:
            if kind == "DELETED":
                self._objects.pop(item["metadata"]["uid"], None)
                self._deleted.append(kept)
            else:
                self._objects[item["metadata"]["uid"]] = kept
