import json

import pytest

from scheduler.models import Workload
from tests.submissions.builders import WORKLOADS, cluster_with_hosts, submit
from tests.support.lab import LAB, api_as, backend_api, make_admin, make_cluster

pytestmark = pytest.mark.django_db

ANA_TWICE = {**LAB, "vision/video/dev": 50, "vision/video/ana": 50}


def test_a_workload_is_queued_on_its_submitters_only_account():
    cluster_with_hosts()
    launch = {"directory": "/data", "environment": {"SEED": " 7 "}, "hooks": {"save": "./save"}}
    reply = submit(gpus=16, min_runtime=10**6, **launch)
    assert reply.status_code == 201
    workload = reply.json()
    shown = [workload[key] for key in ("state", "user", "account", "funded", "min_runtime")]
    assert shown == ["queued", "ana", "language/pretraining/ana", True, 8 * 3600]
    assert workload["spec"].items() >= {"command": ["python", "train.py"], **launch}.items()


@pytest.mark.parametrize("account", ["language/pretraining/ben", "vision", "vision/video/dev"])
def test_nobody_charges_someone_elses_account(account):
    cluster_with_hosts()
    for by in ("ana", make_admin()):
        reply = submit(by, account=account)
        assert (reply.status_code, list(reply.json()["errors"])) == (403, ["account"])
    assert not Workload.objects.exists()


def test_not_even_an_admin_submits_as_someone_else():
    cluster_with_hosts()
    assert submit(make_admin(), user="ana").status_code == 403
    assert submit("ana", user="ana", id="mine", state="queued").status_code == 201


def test_a_backends_token_lists_but_does_not_submit():
    backend = backend_api(cluster_with_hosts())
    assert backend.get(WORKLOADS).status_code == 200
    assert backend.post(WORKLOADS, {"command": "true", "gpus": 1}).status_code == 403


def test_a_user_with_two_accounts_chooses_by_path_or_by_project():
    cluster_with_hosts(ANA_TWICE)
    assert submit().json()["detail"] == (
        "Say which account to charge: language/pretraining/ana, vision/video/ana."
    )
    assert submit(account="vision/video/ana").json()["account"] == "vision/video/ana"
    assert submit(account="pretraining").json()["account"] == "language/pretraining/ana"
    assert submit(min_runtime=0).json()["funded"] is False


def test_an_account_with_no_share_of_this_cluster_is_not_a_candidate():
    make_cluster("other", ANA_TWICE)
    cluster_with_hosts(LAB)
    assert submit().json()["account"] == "language/pretraining/ana"


def test_a_user_without_an_account_runs_unallocated():
    cluster_with_hosts()
    workload = submit("visitor").json()
    assert (workload["state"], workload["account"], workload["funded"]) == ("queued", "", False)


@pytest.mark.parametrize(
    ("fields", "at_fault"),
    [
        ({"gpus": 17}, "gpus"),
        ({"gpus": 3, "gpus_per_host": 1}, "gpus"),
        ({"gpus": -1}, "gpus"),
        ({"gpus": 10**30}, "gpus"),
        ({"min_gpus": 2}, "min_gpus"),
        ({"min_runtime": "2h"}, "min_runtime"),
        ({"min_runtme": 60}, "min_runtme"),
        ({"account": "language/pretrianing/ana"}, "account"),
        ({"command": []}, "command"),
        ({"command": " "}, "command"),
        ({"command": {"a": 1}}, "command"),
        ({"command": ["echo", "a\0b"]}, "command[1]"),
        ({"command": ["echo", "\ud800"]}, "command[1]"),
        ({"command": "x" * 200_000}, "command"),
        ({"directory": "relative"}, "directory"),
        ({"environment": {"A=B": "c"}}, "environment"),
        ({"environment": {"\ud800": None}}, "environment"),
        ({"environment": {"A": None}}, "environment.A"),
        ({"hooks": {"safe": "./save"}}, "hooks.safe"),
        ({"eligible_hosts": []}, "eligible_hosts"),
        ({"eligible_hosts": ["n9"]}, "gpus"),
    ],
)
def test_a_bad_workload_is_refused_by_field(fields, at_fault):
    cluster_with_hosts()
    body = json.dumps({"command": "true", "gpus": 1, **fields})
    reply = api_as("ana").post(WORKLOADS, body, content_type="application/json")
    assert (reply.status_code, list(reply.json()["errors"])) == (400, [at_fault])
    assert not Workload.objects.exists()
