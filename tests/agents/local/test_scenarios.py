from tests.agents.local.driver import LocalDriver
from tests.agents.scenarios import Scenarios


class TestLocal(Scenarios):
    driver_class = LocalDriver
