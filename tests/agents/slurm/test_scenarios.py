import pytest

from tests.agents.scenarios import Scenarios
from tests.agents.slurm.driver import SlurmDriver

pytestmark = pytest.mark.slurm


class TestSlurm(Scenarios):
    driver_class = SlurmDriver
