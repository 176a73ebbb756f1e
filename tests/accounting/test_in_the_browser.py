import pytest
from playwright.sync_api import expect

from accounting.models import Run
from budgets.services.nodes import rename_node
from tests.accounting.builders import node_id
from tests.support.lab import make_admin, make_user

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("transactional_db", "busy_lab")]


def table(page, name):
    return page.get_by_role("group", name=name)


def test_a_manager_finds_the_worst_team_drills_to_a_run_and_downloads_a_table(browser):
    page = browser.open("/clusters/h100/usage/", make_user("mona"))
    worst = table(page, "Owed against delivered").locator("tbody tr").first
    expect(worst).to_contain_text("language/evaluation 50.0% 480 240 240 2,040", use_inner_text=True)
    expect(table(page, "Held but idle")).to_contain_text("216")
    expect(table(page, "Unallocated time")).to_contain_text("Unknown accounts")
    with page.expect_download() as download:
        page.get_by_label("Download CSV: Owed against delivered").click()
    assert download.value.path().read_text().splitlines()[1].startswith("language/evaluation,2520,")

    page.get_by_label("From").fill("2026-02-17T00:00")
    page.get_by_role("button", name="Show").click()
    table(page, "By program").get_by_role("link", name="language").click()
    for name in ("evaluation", "cleo"):
        table(page, "Owed against delivered").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_label("From")).to_have_value("2026-02-17T00:00")
    browser.check(page)
    table(page, "Runs").get_by_role("link", name="score").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("score")


def test_a_name_stays_text_in_the_charts_and_a_bar_leads_to_its_team(browser):
    name = "<b>x<a href='y'>"
    rename_node(node_id("vision/video"), name, actor=None, reason="test")
    page = browser.open("/clusters/h100/usage/", make_user("mona"), phone=True, dark=True)
    expect(page.locator(".ytick", has_text=name)).to_have_count(1)
    page.locator(".scatterlayer .point").first.click(force=True)
    expect(page.get_by_role("heading", level=1)).to_have_text("Usage of evaluation")


def test_a_researcher_sees_what_is_left_and_gets_lost_hours_refunded(browser):
    Run.objects.filter(workload="train").update(outcome="failed")
    admin = make_admin()
    page = browser.open("/me/allocations/", make_user("ana"), zone="Asia/Tokyo")
    expect(page.locator(".figure", has_text="Remaining")).to_contain_text("\N{MINUS SIGN}1,020")
    expect(page.get_by_text("back within it by")).to_contain_text("24 Feb, 06:00")

    page.get_by_role("link", name="Ask for a refund").click()
    page.get_by_role("row", name="train").get_by_role("link", name="Ask for a refund").click()
    page.get_by_label("GPU-hours lost").fill("9 000")
    page.get_by_label("What went wrong?").fill("n1 hung")
    page.get_by_role("button", name="Ask for a refund").click()
    expect(page.locator(".field-error")).to_contain_text("The run held 4,800.00 GPU-hours")
    expect(page.get_by_label("What went wrong?")).to_have_value("n1 hung")
    browser.check(page)
    page.get_by_label("GPU-hours lost").fill(" 1200,5 ")
    page.get_by_role("button", name="Ask for a refund").click()
    expect(page.get_by_text("It waits for an admin")).to_be_visible()

    desk = browser.open("/refunds/", admin)
    table(desk, "Refunds to decide").get_by_role("link", name="train").click()
    desk.get_by_label("GPU-hours to refund").fill("1100")
    browser.check(desk)
    desk.get_by_role("button", name="Grant").click()
    expect(desk.get_by_role("status")).to_contain_text("granted")

    page.goto("/me/allocations/")
    expect(page.locator(".figure", has_text="Remaining")).to_contain_text("80 GPU-hours")
