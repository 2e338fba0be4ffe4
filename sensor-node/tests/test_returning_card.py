"""A card that enrols again after another has had its name, and a young source's windows."""

import json

import pytest

from pqcity_node.inputs.types import parse_sources
from pqcity_node.outbox import Outbox
from pqcity_node.readings import clock
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rule import MappingRule
from pqcity_node.settings.config import NodeConfig
from support.captured import Captured

NOON = 1_772_366_400


class Card(Captured):
    """Its meter rises by one a second."""

    def __init__(self, folder, rule, epoch=1, delivered=None):
        delivered = {} if delivered is None else {"s": NOON + delivered}
        Outbox.__init__(self, folder, NodeConfig(), epoch=epoch, delivered=delivered)
        self.folder, self.rule, self.earlier_records = folder, rule, len(self.records())

    def rows(self, *times):
        readings = [Reading("a", 1000 + time, clock.iso(NOON + time), "a") for time in times]
        self.capture("s", to_items(readings, self.rule))

    def measures(self, monkeypatch, *times):
        for time in times:
            now = clock.Moment(NOON + time, time)
            monkeypatch.setattr(clock, "now", lambda now=now: now)
            self.clock.believed = True
            mapped = map_message(self.rule, b'{"a": %d}' % (1000 + time), now, "")
            self.capture("s", to_items(mapped.readings, self.rule))

    def enrolled_again(self, delivered):
        self.close()
        return Card(self.folder, self.rule, 2, delivered)

    def sent(self, *, is_new=False):
        """By minute and second. With `is_new`, those that outrank the other card's."""
        self.close_windows(all_open=True)
        records = self.records()[self.earlier_records * is_new :]
        bodies = [json.loads(record.body) for _, record in records]
        return {one["phenomenonTime"][14:19]: one for one in bodies}

    def values(self, **which):
        return {time: one["result"] for time, one in self.sent(**which).items()}


@pytest.mark.parametrize("counters", [None, ["a"]])
@pytest.mark.parametrize("resumes", [420, 470])
def test_no_window_replaces_a_fuller_one_or_spans_the_other_cards(tmp_path, counters, resumes):
    card = Card(tmp_path, MappingRule(window=60, counters=counters))
    card.rows(*range(0, 130, 10))
    card = card.enrolled_again(delivered=420)
    card.rows(*range(resumes, 540, 10))
    whole = {"07:00": 1445} if resumes == 420 else {}
    expected = {"08:00": 60} if counters else whole | {"08:00": 1505}
    assert card.values(is_new=True) == expected
    assert card.summary().lost


@pytest.mark.parametrize("window", [None, 60])
@pytest.mark.parametrize("refused", [[], [500], [500, 510, 540]])
def test_no_increase_spans_the_other_cards_even_if_taken_while_refused(
    tmp_path, monkeypatch, window, refused
):
    card = Card(tmp_path, MappingRule(window=window, counters=["a"]))
    card.measures(monkeypatch, *range(0, 130, 10), *refused)
    card = card.enrolled_again(delivered=420)
    card.measures(monkeypatch, 550, 560)
    left_open = bool(window and not refused)  # the increase at 120
    before, after = 120 - 10 * left_open, 560 - [*refused, 550][0]
    assert sum(filter(None, card.values().values())) == before + after
    assert card.summary().lost == 1 + left_open


@pytest.mark.parametrize(("window", "delivered"), [(None, 120), (60, 60)])
def test_a_card_that_no_other_replaced_loses_nothing(tmp_path, window, delivered):
    card = Card(tmp_path, MappingRule(window=window, counters=["a"]))
    card.rows(*range(0, 130, 10))
    card = card.enrolled_again(delivered)
    card.rows(500, 510)
    assert sum(card.values().values()) == 510 and card.summary().lost == 0


@pytest.mark.parametrize("short", [(1,), (2, 3), (2, 3, 4)])
def test_a_young_sources_short_windows_have_a_coverage(tmp_path, short):
    card = Card(tmp_path, MappingRule(window=60))
    card.rows(*(t for t in range(50, 360, 5) if not (t // 60 in short and 20 <= t % 60 < 40)))
    lacking = [time for time, one in card.sent().items() if "coverage" in one["parameters"]]
    assert lacking == [f"0{minute}:00" for minute in (0, *short)]


@pytest.mark.parametrize("interval", [10, 300])
def test_a_window_waits_for_its_sources_next_poll(tmp_path, monkeypatch, interval):
    keys = {"type": "csv", "path": "a.csv", "window": "1m", "interval": interval}
    card, now = Card(tmp_path, parse_sources([keys])[0]), clock.Moment(NOON + 50, 0)
    monkeypatch.setattr(clock, "now", lambda: now)
    card.rows(50)
    for seconds, sent in (10 + interval, 0), (4, 1):
        now = now.shifted(seconds)
        card.close_windows()
        assert len(card.records()) == sent


@pytest.mark.parametrize("window", [None, 60])
@pytest.mark.parametrize("resumes", [420, 480])
def test_no_increase_spans_rows_that_only_the_other_card_read(tmp_path, window, resumes):
    card = Card(tmp_path, MappingRule(window=window, counters=["a"]), delivered=420)
    card.rows(*range(0, 130, 10))
    card.rows(*range(resumes, 540, 10))
    assert max(card.values().values()) == (window or 10) and card.summary().lost
