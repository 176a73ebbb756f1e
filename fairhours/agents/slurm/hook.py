"""The job_submit.lua that makes holds binding."""

import re
from collections.abc import Iterable
from importlib.resources import files

from fairhours.agents.backend import BackendError


def hook_for(partitions: Iterable[str]) -> str:
    names = list(partitions)
    for name in names:
        if not re.fullmatch(r"[\w.+-]+", name):
            raise BackendError(f"{name!r} is not a partition's name.")
    listed = ", ".join(f'"{name}"' for name in names)
    source = files(__package__).joinpath("job_submit.lua").read_text()
    return source.replace("local PARTITIONS = {}", f"local PARTITIONS = {{{listed}}}")
