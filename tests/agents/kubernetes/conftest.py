import pytest

from tests.agents.kubernetes.lab import KubernetesLab
from tests.support.needs import need


@pytest.fixture(scope="package")
def kubernetes():
    need(not KubernetesLab.missing(), f"{', '.join(KubernetesLab.missing())} (run .ci/install-backends)")
    with KubernetesLab() as lab:
        yield lab
