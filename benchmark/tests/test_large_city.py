import pytest

from pqcity_bench.pages import exports, run
from support.city import pqcity


def test_one_slow_answer_shows():
    times = [0.1, 0.6, 0.1]
    assert run.row("Nodes", times) == "| Nodes | 100 ms | 600 ms |"


@pytest.mark.optional
def test_every_page_is_timed_and_the_store_is_deleted(tmp_path):
    size = "--nodes", 101, "--readings", 10_000, "--rounds", 1
    report = pqcity("bench", "pages", *size, cwd=tmp_path).stdout
    assert "| Front page |" in report and "| The busiest series, all |" in report
    assert "| The API, series |" in report and "| All series, two hours |" in report
    assert "101 nodes, 301 series and 10,000 readings" in report
    assert list(tmp_path.iterdir()) == []


@pytest.mark.optional
def test_a_months_report_is_timed_in_both_forms(tmp_path):
    report = pqcity("bench", "month", "--series", 6, cwd=tmp_path).stdout
    assert "| Workbook |" in report and "| Page |" in report and "7 series" in report
    assert list(tmp_path.iterdir()) == []


def test_a_script_in_the_working_folder_is_not_timed_in_place_of_pqcity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pqcity.py").write_text("raise SystemExit(1)")
    row = exports.timed("Help", tmp_path, tmp_path / "out", "export", "--help")
    assert row.startswith("| Help | ")
