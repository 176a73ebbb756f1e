import json
import re
import subprocess
import sys
import sysconfig
from fractions import Fraction
from pathlib import Path

import pytest
from django.test import Client

from budgets.models import Cluster
from budgets.tree import BudgetRow
from common import clock
from common.errors import Refused
from fairhours.demo.lab import Lab
from fairhours.demo.people import make_room, set_up
from tests.support.browser import Visitor
from tests.support.lab import LAB, make_cluster, make_user
from tests.support.needs import ROOT, shared
from tests.support.service import FAIRHOURS, Service, scratch_database, scratch_redis, wait_until


def install_wheel(folder):
    """Into an environment that has our dependencies, but no path to the checkout."""
    run = {"check": True, "capture_output": True}
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], **run)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], **run)
    python = folder / "env/bin/python"
    dependencies = Path(pytest.__file__).parents[1]
    Path(sysconfig.get_path("purelib", vars={"base": folder / "env"}), "ours.pth").write_text(
        f"{dependencies}\n"
    )
    [wheel] = folder.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--ignore-installed", wheel], **run)
    return [folder / "env/bin/fairhours"]


def sign_in(visitor, role):
    page = visitor.open("/")
    page.get_by_role("button", name=f"Sign in as {role}").click()
    page.wait_for_url(lambda url: "sign-in" not in url)
    return page


@pytest.mark.browser
def test_installed_from_a_wheel_the_demo_serves_styles_and_charts_to_each_role(tmp_path, chromium):
    program = install_wheel(tmp_path)
    with Service(tmp_path, command=("demo", "--days", "2"), program=program, cwd=tmp_path) as service:
        visitor = Visitor(chromium, service.url)
        assert "GPU-hours" in sign_in(visitor, "a researcher").locator("main").inner_text()
        page = sign_in(visitor, "a manager")
        page.goto(f"{service.url}/clusters/demo/usage/")
        page.locator(".js-plotly-plot .bars path").first.wait_for()
        assert page.evaluate("[...document.styleSheets].some(sheet => sheet.href && sheet.cssRules.length)")
        assert sign_in(visitor, "an admin").goto(f"{service.url}/users/").ok
        visitor.finish()


@pytest.mark.services
@pytest.mark.browser
def test_on_a_real_trace_and_real_services_the_dashboard_agrees_with_the_audit(tmp_path, chromium):
    budget, trace = shared("workloads/philly/budget.csv"), shared("workloads/philly/trace.csv.gz")
    inputs = ["--budget", budget, "--trace", trace, "--gpus", "1280", "--days", "14"]
    subprocess.run([*FAIRHOURS, "simulate", *inputs, "--out", tmp_path], check=True, capture_output=True)
    period = ["--gpus", "1280", "--from-day", "0", "--to-day", "14", "--team-depth", "1"]
    audit = [sys.executable, shared("audit.py"), budget, trace, tmp_path / "runs.csv", *period]
    audited = json.loads(subprocess.run(audit, check=True, capture_output=True).stdout)["hours"]

    with (
        scratch_database() as database,
        scratch_redis(tmp_path) as redis,
        Service(tmp_path, command=("demo", *inputs), DATABASE_URL=database, REDIS_URL=redis) as service,
    ):
        service.spawn("worker", "--concurrency", "1")
        api = service.api(service.run("token", "demo-admin"))
        start = re.search(r"begins at (\S+)\.", service.web.log.read_text())[1]
        period = {"from": start, "to": clock.to_rfc3339(clock.from_rfc3339(start) + 14 * clock.DAY)}
        usage = {
            node["path"]: node for node in api.get("clusters/demo/usage/", params=period).json()["nodes"]
        }
        for team, hours in audited.items():
            assert {name: usage[team][name] for name in hours} == pytest.approx(hours, rel=0.001), team

        visitor = Visitor(chromium, service.url)
        page = sign_in(visitor, "an admin")
        page.goto(f"{service.url}/clusters/demo/usage/?from={period['from']}&to={period['to']}")
        team = max(audited, key=lambda team: audited[team]["owed"])
        row = page.get_by_role("row").filter(has_text=team).first.inner_text()
        assert all(f"{audited[team][name]:,.0f}" in row for name in ("owed", "delivered"))

        # The trace may be quiet at this hour, so there is one workload that is sure to arrive.
        person = next(path for path in usage if path.startswith(f"{team}/"))
        name = person.split("/")[1]
        if name not in api.get("users/").text:
            service.run("user", "add", name)
        owner = service.api(service.run("token", name))
        asked = {"command": ["true"], "gpus": 0, "account": person}
        key = owner.post("clusters/demo/workloads/", json=asked).json()["id"]
        wait_until(lambda: owner.get(f"clusters/demo/workloads/{key}/").json()["runs"], "it is started")

        def share_in_the_ordering():
            accounts = api.get("clusters/demo/ordering/").json()["accounts"]
            return sum(each["cluster_share"] for each in accounts if each["path"].startswith(f"{team}/"))

        assert share_in_the_ordering() > 2
        page.goto(f"{service.url}/clusters/demo/budget/shares/")
        page.get_by_label(f"Share of {team}").fill("1")
        page.get_by_label("Reason").fill("To see the ordering follow")
        page.get_by_role("button", name="Save", exact=True).click()
        wait_until(lambda: share_in_the_ordering() == pytest.approx(1, abs=0.01), "the ordering follows")
        visitor.finish()


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("demo", "visit", "status"),
    [
        (True, {}, 302),
        (False, {}, 404),
        (True, {"REMOTE_ADDR": "192.0.2.1"}, 403),
        (True, {"HTTP_X_FORWARDED_FOR": "192.0.2.1"}, 403),
    ],
)
def test_one_click_signs_in_only_in_the_demo_and_only_from_this_machine(settings, demo, visit, status):
    settings.DEMO, settings.DEMO_USERS = demo, {"researcher": make_user().username}
    client = Client()
    assert client.post("/demo/sign-in/researcher/", **visit).status_code == status
    assert ("_auth_user_id" in client.session) == (status == 302)


@pytest.mark.django_db(transaction=True)
def test_the_demo_replaces_an_earlier_demo_but_never_anything_else():
    lab = Lab([BudgetRow(path, Fraction(share)) for path, share in LAB.items()], [], 8)
    set_up(lab)
    make_room()
    assert not Cluster.objects.exists()
    set_up(lab)
    make_cluster("real")
    with pytest.raises(Refused, match="more than a demo"):
        make_room()
    assert Cluster.objects.count() == 2
