"""The feed, the cursors and retention, as a webhook sees them."""

import io
import json
from contextlib import closing
from http.client import HTTPConnection
from itertools import count

import pytest

from pqcity_core.disk.config import convert
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.config.forward import Target
from pqcity_server.config.selection import Selection
from pqcity_server.publish import deadline, export
from pqcity_server.publish.forward import mqtt
from pqcity_server.publish.forward.forwarder import Forwarder
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import cursors
from support.city import wait_for
from support.overlays import mark, set_sections
from support.simulator import reading
from support.targets import Endless, Hook, forward, pump
from support.web import described

DAY = 86_400


@pytest.fixture
def hook():
    with closing(Hook()) as hook:
        yield hook


def send(node, *records):
    node.capture(*records)
    node.drain()


def values(hook):
    return [line["value"] for line in hook.lines()]


def test_versions_go_in_order_without_repeats_or_latecomers(server, hook):
    server.configure(forward(type="webhook", url=hook.url))
    node = server.enrol("pi")
    for sequence, value in (1, 10), (3, 30), (2, 20), (4, 30), (5, 10), (6, 30):
        server.handle([node.seal(reading(1, value), sequence=sequence).frame])
    assert cursors.reports(server.db, server.clocks.true_time() + 60)[0].lag >= 60
    report = pump(server)
    assert values(hook) == [10, 30, 10, 30]
    assert len({line["id"] for line in hook.lines()}) == 4
    assert (report.sent, report.waiting, report.lag) == (4, 0, 0)
    export.write(server.db, exported := io.StringIO(), "jsonl", Selection())
    last = hook.lines()[-1]
    assert last == json.loads(exported.getvalue()) | {"id": last["id"]}
    assert pump(server) == report


def test_a_target_gets_only_the_series_that_it_chooses(server, hook):
    server.configure('series = [{series = "air*", district = "Old town"}]')
    server.configure(forward(type="webhook", url=hook.url, node="pi", district=["old*", "North"]))
    node, other = server.enrol("pi"), server.enrol("other")
    send(other, reading(1, 1, series="air"))
    send(node, *(reading(n, 2, series="meter") for n in range(1100)), reading(1, 3, series="air"))
    assert (pump(server).waiting, values(hook)) == (0, [3])
    send(node, reading(1, 4, series="air 2"), reading(2000, 5, series="meter"))
    assert (pump(server).sent, values(hook)) == (2, [3, 4])
    mark(server, "pi", 0, None)  # which sends readings again
    assert pump(server).sent == len(hook.lines()) == 4
    assert {(line["node"], line["series"]) for line in hook.lines()} == {
        ("pi", "air"),
        ("pi", "air 2"),
    }


@pytest.mark.parametrize(("name", "sent"), [("Rain", [1, 2, 3]), ("Private meter", [1])])
def test_after_a_reset_of_ids_a_chosen_id_waits_for_its_name(server, hook, name, sent):
    server.configure(forward(type="webhook", url=hook.url, series="1"))
    node = server.enrol("pi")
    forwarder = Forwarder(server.folder, *server.authority.config.forward)

    def deliver(source, *records):
        node.capture(*records, source=source)
        node.drain()
        while forwarder.step(server.db):
            pass

    deliver("s", described("1", name="Rain"), reading(1, 1))
    deliver("s#2", reading(2, 2))
    assert values(hook) == [1]
    deliver("s#2", described("1", name=name), reading(3, 3))
    forwarder.step(server.db)
    assert sorted(values(hook)) == sent


def test_another_choice_is_another_target_and_an_empty_one_is_a_mistake():
    given = {"type": "webhook", "url": "http://127.0.0.1/"}
    assert (
        len({convert(given | more, Target).name for more in ({}, {"node": "a"}, {"series": 4})})
        == 3
    )
    with pytest.raises(PqcityError, match="empty list"):
        convert(given | {"district": []}, Target)


def test_after_a_restore_readings_come_again_with_the_same_ids(server, hook, tmp_path):
    server.configure(forward(type="webhook", url=hook.url))
    node = server.enrol("pi", mode=None)
    backup(server.folder, tmp_path / "backup")
    send(node, reading(1, 10), reading(2, 20))
    send(node, reading(1, 11))
    pump(server)
    server.stop()
    restore(server.folder, tmp_path / "backup", system=server.clocks.system)
    server.restart()
    send(node, reading(3, 30))
    pump(server)
    assert sorted(values(hook)) == [10, 10, 11, 11, 20, 20, 30]
    assert len({line["id"] for line in hook.lines()}) == 4


def test_refused_readings_gaps_and_large_readings_block_no_other(server, hook):
    server.configure(forward(type="webhook", url=hook.url))
    large = [
        Record(Kind.READING, "1", b'{"@iot.id":%d,"result":%d,"x":"%s"}' % (n, n, b"x" * 300_000))
        for n in (40, 41)
    ]
    send(server.enrol("pi"), *map(reading, range(40)), *large, Record(Kind.READING, "1", b"a\nb"))
    server.db.change("DELETE FROM reading WHERE value BETWEEN 20 AND 29")
    statuses = {b'"value":3.0': 422, b'"value":11.0': 500}
    hook.answer = lambda body: next((s for bad, s in statuses.items() if bad in body), 204)
    report = pump(server)
    assert set(values(hook)) == {*range(20), *range(30, 42), None} - {3, 11}
    assert (report.sent, report.refused, report.waiting, report.error) == (31, 2, 0, "")
    assert report.refusal == "reading '11' of pi, series '1': HTTP 500 Internal Server Error"


def test_a_failing_target_loses_nothing_and_shows_no_secret(server, hook, caplog):
    url = f"http://user:s3cret%40@{hook.address}/s3cret?key=s3cret"
    server.configure(forward(type="webhook", url=url))
    send(server.enrol("pi"), *map(reading, range(4)))
    hook.location = f"{hook.url}/elsewhere"
    for status in 307, 401, 404, 429, 500, 503:
        hook.answer = lambda _, status=status: status
        report = pump(server, tries=2)
        assert report.error.startswith(f"HTTP {status} ") and "s3cret" not in repr(report)
        assert (report.waiting, report.refused, report.trouble) == (4, 0, "")
    assert (
        "fails: HTTP 503" in cursors.reports(server.db, server.clocks.true_time() + 601)[0].trouble
    )
    turns = count()
    hook.answer = lambda _: 204 if next(turns) % 2 else 500  # one of two servers is broken
    assert pump(server).refused == 0
    assert set(values(hook)) == set(range(4))
    assert {(path, headers["Authorization"]) for path, headers in hook.requests} == {
        ("/s3cret?key=s3cret", "Basic dXNlcjpzM2NyZXRA")
    }
    assert "HTTP 307" in caplog.text and "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("type", "path", "status", "advice"),
    [
        ("webhook", "", 400, "may need https://"),
        ("webhook", "", 413, ""),
        ("influx", "/api/v2/write?bucket=b", 400, "or an org= parameter"),
        ("influx", "/write?db=city", 422, ""),
    ],
)
def test_a_target_that_refuses_everything_loses_nothing(server, hook, type, path, status, advice):
    server.configure(forward(type=type, url=hook.url + path))
    node = server.enrol("pi")
    send(node, *map(reading, range(20)))
    send(node, *map(reading, range(20, 30)))
    hook.answer = lambda _: status
    report = pump(server, tries=3)
    assert (report.sent, report.refused, report.waiting) == (0, 0, 30)
    server.run_for(601)
    trouble = server.troubles()[f"forward {report.name}"]
    assert f"HTTP {status}" in trouble and advice in trouble
    hook.answer = lambda _: 204
    report = pump(server)
    assert (report.sent, report.refused, report.waiting, report.error) == (30, 0, 0, "")
    assert sum(len(body.splitlines()) for body in hook.taken) == 30


@pytest.mark.parametrize("requests", [range(4), range(9), range(1, 12), range(0, 99, 2)])
def test_a_spell_of_400s_loses_nothing_wherever_it_falls(server, hook, requests):
    server.configure(forward(type="webhook", url=hook.url))
    send(server.enrol("pi"), *map(reading, range(12)))
    turns = count()
    hook.answer = lambda body: 400 if next(turns) in requests or b'"value":1.0' in body else 204
    report = pump(server, tries=60)
    assert set(values(hook)) == set(range(12)) - {1}
    assert (report.refused, report.waiting, values(hook)[-1]) == (1, 0, 11)


def test_a_refused_reading_waits_for_the_next_and_nothing_comes_twice(server, hook):
    server.configure(forward(type="webhook", url=hook.url))
    hook.answer = lambda body: 400 if b'"value":2.0' in body else 204
    send(node := server.enrol("pi"), reading(1), reading(2))
    assert (pump(server, tries=2).refused, values(hook)) == (0, [1])
    send(node, reading(3), reading(4))
    report = pump(server)
    assert (report.refused, report.waiting, report.error, values(hook)) == (1, 0, "", [1, 3, 4])


@pytest.mark.parametrize("ending", ['"}', ' for database: 9104 for retention policy: autogen"}'])
def test_a_history_beyond_influxdbs_retention_is_passed_in_whole_pages(server, hook, ending):
    def error_text(body, _):
        dropped = body.count(b"series=old")
        return f'{{"message":"partial write: a dropped=7 dropped={dropped}{ending}'.encode()

    server.configure(forward(type="influx", url=f"{hook.url}/api/v2/write?org=o&bucket=b"))
    send(node := server.enrol("pi"), *(reading(n, series="old") for n in range(2000)))
    send(node, reading(1))
    hook.answer, hook.error_text = lambda body: 422 if b"series=old" in body else 204, error_text
    report = pump(server, tries=1)
    assert (report.sent, report.refused, report.waiting) == (1, 2000, 0)
    assert len(hook.requests) < 20


HEAD = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    ("type", "start", "more"),
    [
        ("webhook", HEAD + b"X: ", b"x"),
        ("webhook", b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        ("influx", HEAD + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\nx\r\n"),
        ("sensorthings", HEAD + b"\r\n", b" "),
        ("mqtt", b"\x20\xff\x7f", b"\0"),
    ],
    ids=["header", "continue", "chunks", "body", "CONNACK"],
)
def test_an_answer_that_never_ends_meets_a_deadline(server, monkeypatch, type, start, more):
    monkeypatch.setattr(HTTPConnection, "response_class", HTTPConnection.response_class)
    deadline.limit_answers()
    for module in deadline, mqtt:
        monkeypatch.setattr(module, "ANSWER_SECONDS", 0.2)
    with closing(Endless(start, more)) as target:
        scheme = "mqtt" if type == "mqtt" else "http"
        server.configure(forward(type=type, url=f"{scheme}://{target.address}/write?db=city"))
        send(server.enrol("pi"), reading(1))
        report = pump(server, tries=1)
        assert (report.error, report.waiting) == ("no answer in time", 1)
        wait_for(lambda: target.hung_up)


def test_retention_waits_for_a_target_up_to_its_limit(server, hook):
    node = server.enrol("pi")
    send(node, reading(0))
    target = forward(type="webhook", url=hook.url, spare_days=2, history=False)
    server.configure(f"retention_days = 1\n{target}")
    send(node, reading(1), reading(2))
    server.run_for(2 * DAY)
    assert sorted(server.values()) == ["1", "2"]
    send(node, reading(3))
    server.run_for(DAY + 5)
    assert sorted(server.values()) == ["3"]
    assert (pump(server).missed, values(hook)) == (2, [3])
    send(node, reading(4))
    server.db.change("UPDATE forward SET position = ?", 2**60)  # which must hasten nothing
    server.run_for(DAY - 60)
    assert sorted(server.values()) == ["4"]


def test_influxdb_2_gets_its_token_and_nanoseconds(server, hook):
    url = f"{hook.url}/api/v2/write?org=o&bucket=b&precision=s"
    server.configure(forward(type="influx", url=url, token="abc=="))
    send(server.enrol("pi"), reading(1, 2.5, series="a b"))
    pump(server)
    ((path, headers),) = hook.requests
    assert (path, headers["Authorization"]) == ("/api/v2/write?org=o&bucket=b", "Token abc==")
    assert hook.taken[0].startswith(rb"readings,node=pi,series=a\ b,source=test id=")
    assert hook.taken[0].endswith(b",value=2.5 1700000001000000000\n")


@pytest.mark.parametrize(
    ("type", "url", "advice"),
    [
        ("webhook", "user:s3cret@example.org", "must start with http://"),
        ("webhook", "http://user:s3cret/x@example.org", "/ as %2F"),
        ("webhook", "http://s3cret/x@example.org", "/ as %2F"),
        ("webhook", "http://[s3cret", "no valid host"),
        ("influx", "http://example.org:8086?p=s3cret", "/write?db=NAME"),
        ("mqtt", "mqtt://a:s3cret@example.org/city/+", "no wildcard"),
    ],
)
def test_a_wrong_url_is_explained_and_not_quoted(type, url, advice):
    with pytest.raises(PqcityError) as raised:
        convert({"type": type, "url": url}, Target)
    assert advice in str(raised.value) and "s3cret" not in str(raised.value)


def test_a_target_keeps_its_name_through_a_change_of_password():
    old, new, other = (
        Target("influx", f"http://db.example.org/write?{query}").name
        for query in ("db=a&p=1", "p=2&db=a", "db=b&p=1")
    )
    assert old == new != other


def test_a_change_of_no_data_reaches_a_target(server, hook):
    server.configure(forward(type="webhook", url=hook.url))
    send(server.enrol("pi"), reading(1, -99), reading(2, 2, time=1_700_010_000))
    pump(server)
    for section in ("no_data = -99", "high = 5"):
        set_sections(server, section)
        pump(server)
    assert values(hook) == [-99, 2, None, -99]
    assert len({line["id"] for line in hook.lines()}) == 4


def test_a_target_without_history_gets_none_through_a_calibration_or_a_mark(server, hook):
    node = server.enrol("pi")
    send(node, reading(1, 1))
    server.configure(forward(type="webhook", url=hook.url, history=False))
    send(node, reading(2, 2))
    assert (pump(server).sent, values(hook)) == (1, [2])
    set_sections(server, "calibration = [{gain = 10}]")
    assert (pump(server).sent, values(hook)) == (2, [2, 20])
    mark(server, "pi", 0, None)
    assert (pump(server).sent, values(hook)) == (3, [2, 20, None])
