import re

import pytest

from pqcity_bench.store import run as store
from pqcity_server.store.sqlite import Draft
from support.city import pqcity


def test_the_query_with_the_slowest_run_is_shown():
    quick = dict.fromkeys(store.RANGES, (0.1, 0.1, 0.1))
    slow = dict.fromkeys(store.RANGES, (0.05, 1.5, 0.05))
    *_, day, _ = store._table({("City", "Quick"): quick, ("City", "Slow"): slow})
    assert day == "| City | 2 | Last day | Slow | 50 ms | 1.5 s |"


@pytest.mark.parametrize("query", store.ONE_SERIES.values(), ids=store.ONE_SERIES)
def test_one_series_over_a_week_is_looked_up_by_series_and_time(tmp_path, query):
    with Draft(tmp_path / "blank.db") as db:
        steps = [row[-1] for row in db.rows(f"EXPLAIN QUERY PLAN {query.format(0, 1)}")]
    (step,) = [step for step in steps if step.split()[1] == "r"]
    assert "reading_by_series (series_id=? AND time>?" in step


@pytest.mark.optional
def test_every_dashboard_is_timed_during_ingest_and_the_store_is_deleted(tmp_path):
    report = pqcity("bench", "store", "--readings", 20_000, "--rounds", 1, cwd=tmp_path).stdout
    for board in ("Alerts", "City", "Cryptography", "Fleet", "Security"):
        assert report.count(f"| {board} |") == 2
    assert re.search(
        r"20,000 readings and 2,000 frames.* stored [1-9].* WAL peaked at [1-9]", report
    )
    assert len(re.findall(r"^[^|]*\|[^|]*\| [1-9]\d* \|[^|]*\|[^|]*\|$", report, re.M)) == len(
        store.ONE_SERIES
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", ["WHERE time > 5", "ORDER BY time DESC LIMIT 9"])
def test_the_latest_readings_of_all_series_are_looked_up_by_time(tmp_path, ending):
    with Draft(tmp_path / "blank.db") as db:
        steps = [row[-1] for row in db.rows(f"EXPLAIN QUERY PLAN SELECT * FROM readings {ending}")]
    assert any("reading_by_time" in step for step in steps)
