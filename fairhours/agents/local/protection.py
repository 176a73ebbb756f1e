"""Keeps the agent's files and token out of reach of the commands that it runs."""

import ctypes
import os
import stat
from pathlib import Path

from fairhours.agents.backend import BackendError

PR_SET_DUMPABLE = 4


def hide_own_memory() -> None:
    """Otherwise a command of the agent's own Unix user could read the token from /proc."""
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def check_trusted(path: Path) -> None:
    """As root, refuse a path that another user could change, or swap for a link to somewhere else."""
    if os.geteuid() != 0:
        return
    for whole in (path.absolute(), Path(os.path.realpath(path))):
        for step in (whole, *whole.parents):
            try:
                found = step.lstat()
            except OSError:
                continue
            # In a sticky folder such as /tmp, nobody can replace what root owns.
            sticky = step != whole and found.st_mode & stat.S_ISVTX
            writable = found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not stat.S_ISLNK(found.st_mode)
            if found.st_uid != 0 or (writable and not sticky):
                raise BackendError(f"Will not use {path} as root: other users can change {step}.")


def make_private_folder(path: Path) -> Path:
    check_trusted(path)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BackendError(f"Cannot make the folder {path}: {error.strerror}.") from None
    check_trusted(path)  # someone may have made it first
    return path.absolute()
