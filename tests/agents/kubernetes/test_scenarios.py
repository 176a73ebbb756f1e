import pytest

from tests.agents.kubernetes.driver import KubernetesDriver
from tests.agents.scenarios import Scenarios

pytestmark = pytest.mark.kubernetes


class TestKubernetes(Scenarios):
    driver_class = KubernetesDriver
