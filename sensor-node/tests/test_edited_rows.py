"""A logger's rows are edited in place, under `window`, `counters` and `position`."""

import json
import threading
from itertools import pairwise

import pytest

from pqcity_node.inputs.base.handover import CHUNK_READINGS
from pqcity_node.inputs.types import parse_sources
from pqcity_node.outbox.processing import windows
from pqcity_node.readings import clock
from support.captured import Captured

START = 1_772_323_200  # 2026-03-01T00:00:00Z
POSITION = ["lat", "lon"]


class Logger:
    """It has written a row each minute."""

    def __init__(self, folder, header, rows, **keys):
        self.outbox, self.header, self.rows = Captured(folder), header, rows
        self.keys = {"type": "csv", "path": "log.csv", **keys}
        self.edit({})

    def edit(self, by_minute):
        for minute, row in by_minute.items():
            self.rows[minute] = row
        lines = (f"{clock.iso(START + 60 * at)},{row}\n" for at, row in enumerate(self.rows))
        (self.outbox.folder / "log.csv").write_text(f"Time,{self.header}\n{''.join(lines)}")
        source = parse_sources([self.keys])[0].open(self.outbox.folder)
        source.run(self.outbox, threading.Event(), True)

    def sent(self, series):
        current = self.outbox.current().items()
        found = [json.loads(body) for key, body in current if key[1] == series]
        return sorted(found, key=lambda one: one["phenomenonTime"])

    def results(self, series):
        return [one["result"] for one in self.sent(series)]

    def places(self, series):
        features = [one.get("FeatureOfInterest") for one in self.sent(series)]
        return [each and tuple(each["feature"]["coordinates"]) for each in features]


@pytest.mark.parametrize(
    ("keys", "series", "results"),
    [
        ({}, "pm", [11, 20, 30, 40, 50, 60]),
        ({"window": "1m"}, "pm", [11, 20, 30, 40, 50, 60]),
        ({"counters": ["pm"]}, "pm/increase", [11, 9, 10, 10, 10, 10]),
    ],
    ids=["plain", "window", "counter"],
)
def test_a_reading_has_the_position_that_its_row_now_has(tmp_path, keys, series, results):
    rows = ["0,48,9", "10,48,9", "20,48,9", "30,48,9", "40,,", "50,48,9", "60,48,9"]
    logger = Logger(tmp_path, "pm,lat,lon", rows, position=POSITION, **keys)
    logger.edit({1: "11,48,9", 2: "20,47,9", 3: "30,0,0", 4: "40,46,8"})
    logger.outbox.close_windows(all_open=True)
    assert logger.places(series)[-6:] == [(9, 48), (9, 47), None, (8, 46), (9, 48), (9, 48)]
    assert logger.results(series)[-6:] == results
    assert logger.outbox.summary().lost == 0


def test_a_corrected_position_sends_no_other_row_again(tmp_path):
    logger = Logger(tmp_path, "pm,lat,lon", ["1,48,9"] * 5, position=POSITION)
    logger.edit({2: "1,47,9"})
    assert len(logger.outbox.bodies()) == 3 * 5 + 3


def test_the_last_position_can_be_corrected_again_and_again(tmp_path):
    logger = Logger(tmp_path, "pm,lat,lon", ["1,48,9"] * 3, position=POSITION)
    for latitude in 49, 47, 47.5:
        logger.edit({2: f"1,{latitude},9"})
        assert logger.places("pm")[2] == (9, latitude)


def test_a_window_that_was_sent_is_corrected_at_once(tmp_path):
    logger = Logger(tmp_path, "pm", [1] * 130, window="1h", statistics=["sum"])
    for minute in 60, 125:  # the third window still waits for its end
        logger.edit({minute: 6})
        assert logger.results("pm/sum") == [60, 65]


@pytest.mark.parametrize("window", [None, "1m"])
@pytest.mark.parametrize(
    "minutes",
    [(100, 500), (100, CHUNK_READINGS - 1, 2 * CHUNK_READINGS), (5, *range(900, 1100))],
    ids=["far apart", "where the file is divided", "a stretch"],
)
def test_a_total_that_is_long_forgotten_counts_from_the_row_before(tmp_path, window, minutes):
    keys = {"counters": ["energy"]} | ({"window": window} if window else {})
    logger = Logger(tmp_path, "energy", [*range(0, 45_000, 10)], **keys)
    for more in 3, 4:
        logger.edit({at: 10 * at + more for at in minutes})
        logger.outbox.close_windows(all_open=True)
        assert logger.results("energy/increase") == [b - a for a, b in pairwise(logger.rows)]


def test_a_corrected_total_reaches_the_next_across_blank_cells(tmp_path):
    rows = [f"{10 * at},1" for at in range(3500)]
    rows[edge := CHUNK_READINGS // 2] = ",1"
    logger = Logger(tmp_path, "energy,other", rows, counters=["energy"])
    logger.edit({edge - 1: f"{10 * edge - 7},1"})
    assert logger.results("energy/increase")[edge - 3 : edge + 1] == [10, 13, 17, 10]


def test_a_total_whose_window_is_forgotten_is_not_counted_again(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "KEPT_SAMPLES", 100)
    logger = Logger(tmp_path, "energy", [*range(0, 9000, 10)], counters=["energy"], window="1h")
    logger.edit({70: 703})
    logger.outbox.close_windows(all_open=True)
    assert (sum(logger.results("energy/increase")), logger.outbox.summary().lost) == (8990, 1)
