import os

import pytest

from tests.agents.slurm.lab import SlurmLab
from tests.support.needs import need


@pytest.fixture(scope="package")
def slurm():
    need(not SlurmLab.missing(), f"{', '.join(SlurmLab.missing())} (run .ci/install-backends)")
    need(os.geteuid() == 0, "root, to run Slurm")
    with SlurmLab() as lab:
        yield lab
