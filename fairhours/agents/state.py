"""An agent's state folder: what it must still know after a crash."""

import fcntl
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fairhours.agents.backend import BackendError


def default_folder(cluster: str, agent: str) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return home / "fairhours" / quote(f"{cluster}-{agent}", safe="")


def write_json(path: Path, content: Any) -> None:
    """Replace a private file whole, so that a crash leaves the old content or the new."""
    draft = path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(json.dumps(content))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class State:
    """JSON in `folder`, which one agent at a time may use.

    `memory` is the backend's to fill and `loop` is the loop's. The loop saves both after each
    observation and decision; a backend calls `save` itself before an act that it must not forget.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise BackendError(f"Another agent is using the state folder {folder}.") from None
        except OSError as error:
            raise BackendError(f"Cannot use the state folder {folder}: {error.strerror}.") from None
        try:
            saved = self.read("state") or {}
        except BackendError:
            self.close()
            raise
        self.memory: dict[str, Any] = saved.get("memory", {})
        self.loop: dict[str, Any] = saved.get("loop", {})

    def save(self) -> None:
        self.write("state", {"memory": self.memory, "loop": self.loop})

    def close(self) -> None:
        self._lock.close()

    def read(self, name: str) -> Any:
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise BackendError(f"Cannot read {path} ({error}). Move it away to start afresh.") from None

    def write(self, name: str, content: Any) -> None:
        try:
            write_json(self.folder / f"{name}.json", content)
        except OSError as error:
            raise BackendError(f"Cannot write in {self.folder}: {error.strerror}.") from None
