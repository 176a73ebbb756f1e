"""Settles who starts a workload when the service cannot.

A host that has lost the service cannot tell whether the others have too. So every start first claims
its attempt in a folder that all hosts share: either for the service, which may give a gang to several
hosts, or for one host acting alone. A claim is a symbolic link, which is made atomically, on NFS too.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from common.clock import DAY
from fairhours.agents.local.protection import make_private_folder

BY_SERVICE = "service"
KEEP_SECONDS = 90 * DAY


class Claims:
    def __init__(self, folder: Path, host: str) -> None:
        self.folder = folder
        self._attempts = make_private_folder(folder / "attempts")
        self._hosts = make_private_folder(folder / "hosts")
        self._by_this_host = f"host {host}"
        (self._hosts / quote(host, safe="")).touch()

    def take(self, attempt: str, *, alone: bool) -> bool:
        claimant = self._by_this_host if alone else BY_SERVICE
        with suppress(FileExistsError):
            (self._attempts / attempt).symlink_to(claimant)
        # A claim of this host's own stands in nobody's way here: the host knows what it has run.
        return str((self._attempts / attempt).readlink()) in (claimant, self._by_this_host)

    def is_taken(self, attempt: str) -> bool:
        return (self._attempts / attempt).is_symlink()

    def outsiders(self, hosts: Iterable[str]) -> set[str]:
        """The hosts whose agents do not use this folder, and so would not see a claim."""
        return {host for host in hosts if not (self._hosts / quote(host, safe="")).exists()}

    def forget_old(self) -> None:
        for claim in self._attempts.iterdir():
            with suppress(FileNotFoundError):  # another host was quicker
                if claim.lstat().st_mtime < time.time() - KEEP_SECONDS:
                    claim.unlink()
