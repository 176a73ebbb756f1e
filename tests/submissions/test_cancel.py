import pytest

from tests.submissions.builders import WORKLOADS, cluster_with_hosts, submit
from tests.support.lab import api_as, backend_api, make_admin

pytestmark = pytest.mark.django_db


def cancel(api, workload):
    return api.post(f"{WORKLOADS}{workload}/cancel/")


def test_its_owner_its_managers_and_admins_may_cancel_and_nobody_else():
    cluster = cluster_with_hosts(managers={"language": ["mia"], "vision": ["vic"]})
    for allowed in ("ana", "mia", make_admin()):
        workload = submit().json()["id"]
        for denied in (api_as("ben"), api_as("vic"), backend_api(cluster)):
            assert cancel(denied, workload).status_code == 403
        assert cancel(api_as(allowed), workload).json()["state"] == "cancelled"


def test_cancelling_twice_is_harmless():
    cluster_with_hosts()
    workload = submit().json()["id"]
    assert [cancel(api_as("ana"), workload).status_code for _ in range(2)] == [200, 200]


def test_a_backends_own_workload_is_cancelled_there():
    cluster_with_hosts(workloads=[{"id": "space/pod", "user": "ana", "gpus": 1, "state": "queued"}])
    reply = cancel(api_as("ana"), "space/pod")
    assert reply.status_code == 409
    assert "kubectl" in reply.json()["detail"]
    assert cancel(api_as("ana"), "w404").status_code == 404
