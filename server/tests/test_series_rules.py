"""`[[series]]` and `[[node]]`: labels, mended descriptions, and series that continue others."""

import json

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_server import config
from pqcity_server.config.selection import Selection
from pqcity_server.control import labelling
from pqcity_server.evidence import choice
from pqcity_server.evidence.audit import Audit
from pqcity_server.publish.forward.choice import Choice
from pqcity_server.query import idle_sections, limits, series
from support.simulator import reading

START = 1_767_225_600  # the first hour of 2026


def described(series="1", **info):
    return Record(Kind.SERIES, series, json.dumps(info).encode())


def at(minute, value=None, series="1"):
    return reading(minute, minute if value is None else value, START + 60 * minute, series)


def deliver(node, *records, source="test"):
    node.capture(*records, source=source)
    node.drain()
    node.server.upkeep()


def sections(server, toml):
    """Takes the place of those that an earlier call wrote."""
    path = server.folder / "server.toml"
    path.write_text(path.read_text().partition("\n#sections\n")[0] + "\n#sections\n" + toml)
    server.upkeep()
    assert not server.authority.config_error


def lines(server):
    """The minutes of each line's readings, by its name. The roll-ups must count the same."""
    found, db = {}, server.db
    for id, *name in db.rows("SELECT id, node, source, series FROM series WHERE id = line"):
        times = db.rows("SELECT time FROM line_reading WHERE line = ? ORDER BY 1", id)
        assert db.value("SELECT sum(readings) FROM line_hourly WHERE line = ?", id) == len(times)
        found["/".join(name)] = [(time - START) // 60 for (time,) in times]
    return found


def test_a_pattern_mends_series_old_and_new_and_taking_it_away_undoes_that(server):
    sent = {"unit": "K", "property": "T", "latitude": 1, "longitude": 2, "no_data": 7}
    deliver(server.enrol("old-1"), described(**sent), at(1, -99), at(2, 7), at(3, 5))
    deliver(server.enrol("other"), described(**sent), at(1, 1))
    sections(
        server,
        """[[node]]\nmatch = "old-*"\ndistrict = "Docks"\nlabel = "Pier"
        [[series]]\nnode = "old-*"\nunit = "°C"\nproperty = "Air"\nno_data = -99\nhigh = 30
        [[series]]\nnode = "old-?"\nseries = 1\nlatitude = 53.5\nlongitude = 0\nlow = 0""",
    )
    deliver(server.enrol("old-2"), described(**sent), at(1, -99), at(2, 7), at(3, 5))
    query = """SELECT unit, property, latitude, longitude, no_data, s.high, s.low, district,
        node_label, total FROM series s JOIN hourly ON series_id = id ORDER BY node"""
    mended = ("°C", "Air", 53.5, 0, -99, 30, 0, "Docks", "Pier", 12)
    as_sent = ("K", "T", 1, 2, 7, None, None, None, None)
    assert server.db.rows(query) == [mended, mended, (*as_sent, 1)]
    assert not list(Audit(server.folder).findings())
    sections(server, "")
    assert server.db.rows(query) == [(*as_sent, -94), (*as_sent, -94), (*as_sent, 1)]


def test_a_name_with_brackets_matches_itself(server):
    deliver(server.enrol("pi"), at(1, series="Level [m]"))
    sections(server, '[[series]]\nseries = "Level [m]"\nname = "River"')
    assert server.db.rows("SELECT name FROM series") == [("River",)]


@pytest.mark.parametrize("later", [range(70, 200, 10), range(140, 200, 10), range(0, 200, 10)])
def test_renamed_nodes_go_on_as_one_line_with_no_reading_twice(server, later):
    sections(server, '[[series]]\nnode = "north-*"\ncontinues = "old-*"')
    deliver(server.enrol("old-1"), *map(at, range(0, 140, 10)))
    deliver(server.enrol("old-2"), at(5))
    deliver(server.enrol("north-1"), *map(at, later))
    minutes = list(range(0, 200, 10))
    assert lines(server) == {"north-1/test/1": minutes, "old-2/test/1": [5]}
    assert server.count() == 15 + len(later)
    sections(server, "")
    assert len(lines(server)) == 3


def test_a_source_that_was_given_a_name_and_then_moved_is_one_line(server):
    node = server.enrol("pi")
    deliver(node, at(1), at(2), source="https://example.org/v1.1?x")
    deliver(node, at(2), at(63), source="air")
    deliver(server.enrol("new"), at(63, series="9"), at(64, series="9"), source="air")
    sections(
        server,
        """[[series]]\nsource = "air"\ncontinues = "https://*"
        [[series]]\nnode = "new"\ncontinues = { node = "pi", series = 1 }""",
    )
    assert lines(server) == {"new/air/9": [1, 2, 63, 64]}


def test_after_a_reset_of_ids_each_sensor_continues_itself(server):
    node = server.enrol("pi")
    sections(server, '[[series]]\nsource = "s"\nhigh = 9')
    for minute, source, rain, wind in [(1, "s", "1", "2"), (2, "s#2", "2", "1"), (3, "s#3", *"12")]:
        records = described(rain, name="Rain"), described(wind, name="Wind")
        deliver(node, *records, at(minute, 0, rain), at(minute + 10, 0, wind), source=source)
    assert lines(server) == {"pi/s#3/1": [1, 2, 3], "pi/s#3/2": [11, 12, 13]}
    assert server.db.rows("SELECT DISTINCT high FROM series") == [(9,)]


def swap_ids(server, rain="Rain", wind="Wind"):
    """Rain reads 10, and wind 20. Rain has the id 1 before the reset, and 2 after it."""
    node = server.enrol("pi")
    for minute, source, ids in (1, "s", "12"), (2, "s#2", "21"):
        for id, name, value in zip(ids, (rain, wind), (10, 20), strict=True):
            for own, end in (id, ""), (f"{id}/max", " (max)"):
                deliver(
                    node, described(own, name=name + end), at(minute, value, own), source=source
                )


def test_a_section_stays_with_its_sensor_through_a_reset_of_ids(server):
    gauge = '[[series]]\nseries = 1\nname = "Gauge"\nhigh = 9\ncalibration = [{gain = 3}]\n'
    sections(server, gauge + '[[series]]\nseries = "2/max"\nhigh = 50')
    swap_ids(server)
    query = """SELECT series, name, high, value FROM series JOIN readings USING (source, series)
        WHERE source = 's#2' ORDER BY series"""
    assert server.db.rows(query) == [
        ("1", "Wind", None, 20),
        ("1/max", "Wind (max)", 50, 20),
        ("2", "Gauge", 9, 30),
        ("2/max", "Rain (max)", None, 30),
    ]
    warnings = [*idle_sections.find(server.db, config.load(server.folder))]
    assert ["got this id in a reset" in each for each in warnings] == [True, True]


@pytest.mark.parametrize(("ids", "names"), [('"1"', {"Rain"}), ('["1", "2"]', {"Rain", "Wind"})])
def test_limits_and_forwarding_stay_with_their_sensor_through_a_reset_of_ids(server, ids, names):
    sections(server, f'[[limit]]\nseries = {ids}\nmean = "1h"\nhigh = 9')
    swap_ids(server)
    db, (rule,) = server.db, config.load(server.folder).limit
    ((_, judged),) = limits.covered(db, [rule])
    assert {line.name for line in judged} == names
    forwarded = series.load(db, Choice(rule.selection()).among(db, series.all_ids(db)))
    assert sorted(each.name for each in forwarded) == sorted([*names] * 2)


def test_a_command_after_a_reset_of_ids_changes_the_series_that_it_chose(server):
    swap_ids(server)
    labelling.set_key(server.folder, Selection(node=("pi",), series=("1",)), "high", 9)
    assert highs(server) == {"pi/s/1", "pi/s#2/1"}
    assert not [*idle_sections.find(server.db, config.load(server.folder))]


@pytest.mark.parametrize(
    ("source", "wind", "chosen"),
    [
        ("s#1", "Wind", {"pi/s/1"}),
        ("s#2", "Wind", {"pi/s#2/1"}),
        ("s", "Rain", {"pi/s/1", "pi/s#2/1"}),  # between namesakes the id decides, as for lines
    ],
)
def test_a_section_takes_an_id_as_it_is_in_one_period_or_among_namesakes(
    server, source, wind, chosen
):
    sections(server, f'[[series]]\nsource = "{source}"\nseries = 1\nhigh = 9')
    swap_ids(server, wind=wind)
    assert highs(server) == chosen


def test_series_that_continue_each_other_stay_apart(server):
    deliver(server.enrol("pi"), at(1, series="a"), at(2, series="b"))
    rule = '[[series]]\nseries = "{}"\ncontinues = "{}"\n'
    sections(server, rule.format(*"ab") + rule.format(*"ba"))
    assert lines(server) == {"pi/test/a": [1], "pi/test/b": [2]}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("latitude = 5", "both"),
        ("high = 1\nlow = 2", "below"),
        ("high = nan", "high"),
        ('continues = "old"', "later `node`"),
        ('node = "a"\ncontinues = { nod = "b" }', "'node'"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, said):
    (tmp_path / "server.toml").write_text(f"[[series]]\n{keys}")
    with pytest.raises(PqcityError, match=said):
        config.load(tmp_path)


def highs(server):
    rows = server.db.rows("SELECT node, source, series FROM series WHERE high IS NOT NULL")
    return {"/".join(row) for row in rows}


def test_a_section_follows_a_name_from_the_first_reading_on(server):
    sections(server, '[[series]]\nseries = "no2"\nno_data = -99\nhigh = 9')
    node = server.enrol("pi")
    node.capture(described("7", name="NO₂"), at(1, -99, "7"), at(2, 5, "7"))
    node.drain()
    assert server.db.rows("SELECT total FROM hourly") == [(5,)]
    deliver(server.enrol("other"), at(1, series="no2"))
    assert highs(server) == {"pi/test/7", "other/test/no2"}
    deliver(node, described("7", name="Ozone"))
    assert highs(server) == {"other/test/no2"}


def test_a_section_sees_the_name_that_another_gives(server):
    deliver(server.enrol("pi"), described(name="Channel 1"), at(1))
    renaming = '[[series]]\nseries = "channel 1"\nname = "River"\n'
    sections(server, f'[[series]]\nseries = "river"\nhigh = 9\n{renaming}')
    assert server.db.rows("SELECT name, high FROM series") == [("River", 9)]


def test_a_nodes_name_takes_a_section_from_anothers_label(server):
    deliver(server.enrol("pi"), at(1))
    sections(server, '[[node]]\nmatch = "pi"\nlabel = "Roof"\n[[series]]\nnode = "roof"\nhigh = 9')
    assert highs(server) == {"pi/test/1"}
    deliver(server.enrol("roof"), at(1))
    assert highs(server) == {"roof/test/1"}


def test_a_name_never_joins_series_whose_ids_differ(server):
    sections(server, '[[series]]\nnode = "new"\ncontinues = "old"')
    deliver(server.enrol("old"), described("7", name="Rain"), at(1, series="7"))
    deliver(server.enrol("new"), at(2, series="rain"))
    assert len(lines(server)) == 2


def test_after_a_reset_of_ids_a_name_chooses_its_own_sensor(server):
    node = server.enrol("pi")
    for minute, source, rain, wind in [(1, "s", "1", "2"), (2, "s#2", "2", "1")]:
        records = described(rain, name="Rain"), described(wind, name="Wind")
        deliver(node, *records, at(minute, 0, rain), at(minute, 0, wind), source=source)
    labelling.set_key(server.folder, Selection(node=("pi",), series=("rain",)), "high", 9)
    assert highs(server) == {"pi/s/1", "pi/s#2/2"}

    def proved(source, series, since=START):
        selection = Selection(source=(source,), series=(series,), since=since)
        span = choice.find_range(server.folder, selection)[1]
        return span.source, span.series

    assert proved("s#1", "rain") == ("s", "1")
    assert proved("s", "rain", since=START + 90) == ("s#2", "2")
    assert proved("s", "1") == (None, "1")
    with pytest.raises(PqcityError, match="2 series match"):
        proved("s", "rain")


def test_a_section_takes_lists(server):
    for name in "abc":
        deliver(server.enrol(name), *(at(1, series=id) for id in "123"))
    sections(
        server, '[[series]]\nnode = ["x", "b"]\nsource = ["test"]\nseries = [1, "2"]\nhigh = 9'
    )
    assert highs(server) == {"b/test/1", "b/test/2"}


def test_a_list_stays_with_its_sensors_through_a_reset_of_ids(server):
    sections(server, '[[series]]\nsource = ["s", "t"]\nseries = [1, 7]\nhigh = 9')
    swap_ids(server)
    assert highs(server) == {"pi/s/1", "pi/s#2/2"}


def test_a_section_that_renames_a_series_chooses_it_by_the_name_that_was_sent(server):
    sections(server, '[[series]]\nseries = "bourke"\nname = "Bourke Street"\nhigh = 9')
    column = "bourke (people)"
    deliver(server.enrol("pi"), described(column, name="bourke"), at(1, series=column))
    assert server.db.rows("SELECT name, high FROM series") == [("Bourke Street", 9)]
    assert not [*idle_sections.find(server.db, config.load(server.folder))]
