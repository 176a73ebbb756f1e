import csv
import json
from pathlib import Path

import pytest


def compared():
    with Path("out/comparison.csv").open() as file:
        return {row["simulation"]: row for row in csv.DictReader(file)}


def test_with_no_choices_it_compares_all_five_policies(fairhours):
    ended = fairhours("compare")

    assert set(compared()) == {"fair-share", "fifo", "priority", "wfq", "drr"}
    for name, row in compared().items():
        printed = next(line for line in ended.out.splitlines() if line.startswith(name))
        assert f"{float(row['occupancy']):.1%}" in printed
    assert compared()["fifo"]["funded_preemptions"] == "0" != compared()["fair-share"]["funded_preemptions"]


def test_every_combination_is_simulated_and_named_by_what_differs(fairhours):
    fairhours("compare --policy wfq --cap-hours 0.5,8,8.0 --margin 10 --margin 30")

    assert list(compared()) == [
        "cap-0.5h_margin-10",
        "cap-0.5h_margin-30",
        "cap-8h_margin-10",
        "cap-8h_margin-30",
    ]


def test_each_result_is_what_simulate_gives(fairhours):
    common = (
        "--cap-hours 0.5 --days 0.3 --from-day 0.01 --restart-cost 7 --tick 5 --start-delay 3 --team-depth 1"
    )
    fairhours(f"compare --window-days 0.01,7 {common}")
    fairhours(f"simulate --window-days 0.01 {common} --out alone")

    for name in ("runs.csv", "summary.json", "report.html"):
        assert Path("out/window-0.01d", name).read_bytes() == Path("alone", name).read_bytes(), name
    alone = json.loads(Path("alone/summary.json").read_text())
    assert float(compared()["window-0.01d"]["owed_delivered"]) == alone["owed_delivered"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--policy fifo,../lottery", "'../lottery' is not available"),
        ("--margin 10,1.5", "--margin: '1.5' is not a whole number"),
        ("--window-days 3,", "--window-days: '' is not a number"),
        ("--cap-hours 4,inf", "--cap-hours must be"),
        ("--margin 1,2,3,4,5,6,7,8 --cap-hours 1,2,3,4,5,6,7", "56 simulations"),
    ],
)
def test_one_wrong_choice_is_refused_before_anything_is_simulated(fairhours, flags, message):
    ended = fairhours(f"compare {flags}")

    assert ended.status == 2
    assert message in ended.err
    assert not Path("out").exists()
