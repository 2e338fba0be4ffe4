"""Polling, against a service that commits each known fault."""

import base64
import json
import re
import time
from contextlib import nullcontext
from itertools import count

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.sensorthings import SensorThingsInput, client, poller
from pqcity_node.outbox.sink import OutboxFull
from support.captured import Captured, until
from support.sensorthings import NOW, Service, iso

HOUR = 3600
DIALECTS = [
    (),
    ("time order fails",),
    ("order fails", "newest first"),
    ("ignores order",),
]
FAULTS = [
    *DIALECTS,
    ("gzip", "small top"),
    ("no link",),
    ("no link", "short pages"),
    ("no link", "order fails"),
    ("no link", "time order fails"),
    ("short pages", "ignores order"),
    ("endless link",),
    ("endless link", "ignores order"),
    ("foreign link", "ignores order"),
    ("lossy link", "ignores order"),
    ("no deep skip",),
    ("no date",),
    ("false expansion", "time order fails"),
]


@pytest.fixture
def sink(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(poller, "ONCE_SECONDS", 2)
    return Captured(tmp_path)


def fill(service, rows=130, newest=NOW, streams=3):
    """Ids in no order, and ties of which one is longer than a page."""
    for n in range(rows):
        when = newest - (600 * (n // 3) if n < 80 else 20 * HOUR + 0.0004)
        service.put(n * 7919 % 10007 + 1, when, n, datastream=n % streams + 1)


def assert_exact(sink, service, corrections=0):
    assert sink.results() == service.expected()
    assert len(sink.records()) == len(service.rows) + corrections


@pytest.mark.parametrize("faults", FAULTS, ids=" + ".join)
def test_every_row_is_captured_once_with_the_late_and_the_corrected(sink, faults):
    with Service(*faults, page=20) as service:
        fill(service)
        service.put(20_000, "2099-01-01T00:00:00Z", -1)
        sink.once(service.url, since="all")
        assert_exact(sink, service)

        service.put(20_001, NOW - 29 * HOUR, "late")
        service.put(20_002, NOW, "tied with the newest")
        service.put(20_003, f"{iso(NOW - HOUR)}/{iso(NOW + 60)}", "interval")
        service.put(1, NOW, "B")
        sink.once(service.url, since="all")
        assert_exact(sink, service, corrections=1)

        service.put(1, NOW, 0)
        sink.once(service.url, since="all")
        assert_exact(sink, service, corrections=2)


@pytest.mark.parametrize("faults", DIALECTS, ids=" + ".join)
def test_rows_inserted_during_paging_are_found(sink, faults):
    with Service(*faults, page=20) as service:
        fill(service)
        inserts = iter(range(30))

        def insert(request):
            if (n := next(inserts, None)) is not None:
                service.put(20_000 - n, NOW - n * 1500, n)

        service.intercept = insert
        sink.once(service.url, since="all")
        sink.once(service.url, since="all")
        assert len(service.rows) == 160
        assert_exact(sink, service)


@pytest.mark.parametrize("fault", ["ignores options", "rejects options"])
@pytest.mark.parametrize("more", ["newest first", "foreign link", "endless link"])
def test_a_service_with_nothing_but_links(sink, fault, more):
    with Service(fault, more, page=20) as service:
        fill(service, newest=NOW - 10**8, streams=1)
        url = service.url + "/Datastreams(1)/Observations"
        sink.once(url, since="all")
        service.put(20_000, NOW - 2 * 10**8, "years late")
        sink.once(url, since="all")
        assert_exact(sink, service)


def test_a_newest_first_history_is_not_downloaded_by_accident(sink):
    with Service("ignores options", "newest first", page=5) as service:
        for n in range(1000):
            service.put(n, NOW - n * 1000, n)
        sink.once(service.url)
        assert sorted(sink.results().values()) == [0, 1, 2, 3]
        assert len(service.requests) < 60


@pytest.mark.parametrize("version", ["v1.0", "v1.1"])
def test_editing_the_url_doubles_nothing(sink, version):
    with Service(version=version) as service:
        fill(service)
        for path in [
            "/Datastreams(2)",
            "/Datastreams(1)/Observations/",
            "/Observations?$top=5",
            "",
        ]:
            sink.once(service.url + path, since="all")
        sink.once(service.origin + "/sta/", since="all")
        assert len(sink.current()) == 130
        assert sink.results() == service.expected()


def test_since_starts_in_the_recent_past_and_can_be_moved_back(sink):
    with Service() as service:
        for hours in (0.5, 5, 100, 10_000):
            service.put(int(hours), NOW - hours * HOUR, hours)
        for since, rows in [(None, 1), ("6h", 2), (iso(NOW - 101 * HOUR), 3), ("all", 4)]:
            sink.once(service.url, since=since)
            assert len(sink.records()) == rows


def test_a_long_outage_leaves_no_gap(sink):
    with Service() as service:
        service.put(1, NOW, 1)
        sink.once(service.url)
        service.put(2, NOW - 1800, "arrived late during the outage")
        service.put(3, NOW + 100 * HOUR, 3)
        service.now = NOW + 500 * HOUR
        sink.once(service.url, since="10m")
        assert_exact(sink, service)


def test_the_nodes_clock_counts_for_nothing(sink, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 5.0)
    with Service() as service:
        service.put(1, NOW - 2 * HOUR, "old")
        service.put(2, NOW, "new")
        sink.once(service.url)
        assert list(sink.results().values()) == ["new"]


def test_with_no_clock_at_all_a_duration_is_refused(sink, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 5.0)
    monkeypatch.setattr(poller, "ONCE_SECONDS", 0)
    with Service("no date") as service:
        service.put(1, NOW, 1)
        with pytest.raises(PqcityError, match="does not tell the time"):
            sink.once(service.url)
        sink.once(service.url, since="all")
        assert_exact(sink, service)


def test_a_row_dated_2099_does_not_stop_the_polls(sink):
    with Service() as service:
        service.put(1, "2099-01-01T00:00:00Z", 1)
        service.put(2, NOW - 60, 2)
        with sink.running(service.url, interval=0.02, sweep="1d"):
            until(lambda: len(service.requests) > 30)
            service.put(3, NOW - 30, 3)
            until(lambda: sink.backlog() == 3)


def test_reading_the_recent_past_finds_a_tie_that_the_polls_have_passed(sink, monkeypatch):
    monkeypatch.setattr(poller, "RECENT_SECONDS", 0.3)
    with Service() as service:
        service.put(1, NOW - 60, 1)
        with sink.running(service.url, interval=0.01, sweep="1d"):
            until(lambda: any(".001Z" in request for request in service.requests))
            service.put(2, NOW - 60, 2)
            until(lambda: sink.backlog() == 2)


def test_an_idle_poll_is_one_empty_page_and_no_write(sink):
    with Service() as service:
        fill(service)
        with sink.running(service.url, since="all", interval=0.01, sweep="1d"):
            until(lambda: sink.backlog() == 130 and len(service.requests) > 40)
            changes, asked, sent = (
                sink._file.db.total_changes,
                len(service.requests),
                service.bytes_sent,
            )
            until(lambda: len(service.requests) > asked + 10)
        assert service.bytes_sent - sent < 15 * (len(service.requests) - asked + 1)
        sink.once(service.url, since="all")
        assert sink._file.db.total_changes == changes


def test_a_running_node_finds_late_rows_and_forgets_old_keys(sink):
    with Service() as service:
        fill(service)
        service.put(20_000, NOW - 100 * HOUR, "beyond the look-back")
        with sink.running(service.url, since="all", interval=0.02, sweep=0.1):
            until(lambda: sink.backlog() == 131)
            service.put(20_001, NOW - 29 * HOUR, "late")
            service.put(20_002, NOW + 1, "of a new series", datastream=9)
            until(lambda: sink.backlog() == 133 and "9" in sink.series())
            asked = len(service.requests)
            until(lambda: len(service.requests) > asked + 20)
        assert_exact(sink, service)
        assert sink._file.db.execute("SELECT min(time) FROM seen").fetchone() == (NOW - 29 * HOUR,)


@pytest.mark.parametrize("faults", DIALECTS, ids=" + ".join)
def test_backfill_waits_for_room_yields_to_live_rows_and_resumes(sink, faults, monkeypatch):
    monkeypatch.setattr(poller, "MODEST_BACKLOG", 190)
    with Service(*faults, page=20) as service:
        for n in range(300):
            service.put(n + 1, NOW - 10**7 + n * 3 * HOUR, n)
        service.put(1000, NOW - 5, "live")
        with sink.running(service.url, since="all", interval=0.02):
            until(lambda: sink.backlog() >= 190)
            service.put(1001, NOW, "still live")
            until(lambda: "still live" in sink.results().values())
        assert sink.backlog() < 220
        monkeypatch.setattr(poller, "MODEST_BACKLOG", 10**6)
        service.bytes_sent = 0
        sink.once(service.url, since="all")
        assert_exact(sink, service)
        assert service.bytes_sent < 200 * 115  # what 200 rows take


def test_400_datastreams_take_a_few_requests(sink):
    with Service(page=1000) as service:
        for n in range(1, 501):
            service.put(n, NOW - n, n, datastream=n)
        sink.once(service.url, datastreams=list(range(1, 401)))
        assert sorted(sink.results().values()) == list(range(1, 401))
        assert len(sink.series()) == 400
        assert len(service.requests) < 40
        assert max(map(len, service.requests)) < 4096
        assert all("$count=false" in request for request in service.requests)


@pytest.mark.parametrize("faults", [(), ("no datastream filter",), ("no expand",)], ids=str)
@pytest.mark.parametrize(
    ("choice", "streams"),
    [({"datastreams": [1, "3", 77]}, "13"), ({"filter": "name eq 'stream 2'"}, "2")],
)
def test_only_the_chosen_datastreams_are_read(sink, faults, choice, streams):
    with Service(*faults) as service:
        fill(service)
        sink.once(service.url, since="all", **choice)
        assert sink.results() == {k: v for k, v in service.expected().items() if k[0] in streams}


def test_a_false_expansion_is_noticed_when_a_second_datastream_starts(sink):
    with Service("false expansion") as service:
        service.put(1, NOW - 9, 1)
        service.put(2, NOW - 8, 2)
        with sink.running(service.url, interval=0.02):
            until(lambda: sink.backlog() == 2)
            for n in range(3, 9):
                service.put(n, NOW - 8 + n, n, datastream=n // 2)
            until(lambda: sink.backlog() >= 8)
        assert_exact(sink, service)


def test_a_filter_in_the_url_is_kept(sink):
    with Service("lossy link", "ignores order", page=20) as service:
        fill(service)
        sink.once(service.url + "/Observations?$filter=result gt 49", since="all")
        assert sorted(sink.results().values()) == list(range(50, 130))


def test_metadata_goes_once(sink):
    with Service() as service:
        fill(service, streams=1)
        sink.once(service.url)
        sink.once(service.url + "/Datastreams(1)")
    ((_, record),) = sink.records(2)
    assert (record.series, json.loads(record.body)) == (
        "1",
        {"name": "stream 1", "property": "temperature", "unit": "°C"}
        | {"latitude": 43.7, "longitude": -79.4},
    )


@pytest.mark.parametrize(
    "failure", [(504, b""), (500, b""), (429, b""), (200, b"<html>"), (200, b""), "cut"], ids=str
)
@pytest.mark.parametrize("failing", [lambda n: n % 2, lambda n: 1 <= n < 5])
def test_passing_faults_change_nothing(sink, failure, failing):
    with Service(page=40) as service:
        fill(service)
        requests = count()

        def fail(request):
            if failing(next(requests)):
                return (200, service.answer(request)[1][:-9]) if failure == "cut" else failure
            return None

        service.intercept = fail
        sink.once(service.url, since="all")
        assert_exact(sink, service)
        assert sink.errors() == {}


def test_an_option_that_has_worked_is_never_dropped(sink, monkeypatch):
    monkeypatch.setattr(poller, "ONCE_SECONDS", 0)
    with Service() as service:
        fill(service)
        sink.once(service.url, since="all")
        service.faults.add("no expand")
        with pytest.raises(PqcityError, match="HTTP 400"):
            sink.once(service.url, since="all")
        assert_exact(sink, service)


def test_a_slow_order_is_given_up(sink, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.6)
    with Service("time order fails") as service:
        fill(service)
        service.intercept = lambda request: time.sleep(1) if "by=id" in request.path else None
        assert SensorThingsInput(url=service.url).open(sink.folder).check().endswith("by nextLink")


def test_a_running_source_reports_a_fault_and_outlives_it(sink):
    with Service() as service:
        service.put(1, NOW, 1)
        service.intercept = lambda request: (503, b"")
        with sink.running(service.url, interval=0.02):
            until(lambda: "HTTP 503" in str(sink.errors()))
            service.intercept = lambda request: None
            until(lambda: sink.backlog() == 1 and not sink.errors())


def test_a_full_outbox_moves_no_cursor(sink, monkeypatch):
    capture, refusals = sink.capture, iter([True])

    def full_once(source, items, cursor=None):
        if any(item.record.kind == 1 for item in items) and next(refusals, False):
            raise OutboxFull
        return capture(source, items, cursor)

    monkeypatch.setattr(sink, "capture", full_once)
    with Service() as service:
        service.put(1, NOW - 10**7, 1)
        service.put(2, NOW - 10**6, 2)
        sink.once(service.url, since="all")
        assert_exact(sink, service)


@pytest.mark.parametrize("faults", DIALECTS[:2], ids=str)
def test_poison_holds_up_nothing(sink, faults):
    with Service(*faults, page=20) as service:
        for n in range(1, 61):
            service.put(n, NOW - 100 + n, n)
        service.put(10, NOW - 90, b'"%b"' % (b"x" * 5_000_000))
        service.put(20, NOW - 80, b"[" * 50_000 + b"]" * 50_000)
        service.put(30, NOW - 70, b"NaN")
        service.put(31, NOW - 69, b"nonsense")
        sink.once(service.url)
    assert (sink.backlog(), sink.summary().quarantined) == (59, 1)
    assert sum(b"[" * 50_000 in body for body in sink.bodies()) == 1


def test_an_oversize_page_is_refused(sink, monkeypatch):
    monkeypatch.setattr(client, "MAX_PAGE_BYTES", 10**6)
    with Service("gzip") as service:
        service.intercept = lambda request: (200, b" " * 10**7)
        with pytest.raises(PqcityError, match="over 1 MB"):
            SensorThingsInput(url=service.url).open(sink.folder).check()


def guard(expected):
    return lambda request: None if request.headers["Authorization"] == expected else (401, b"")


BASIC = "Basic " + base64.b64encode("ann:sécret@".encode()).decode()


@pytest.mark.parametrize(
    ("userinfo", "settings", "header"),
    [
        ("", {"username": "ann", "password": "sécret@"}, BASIC),
        ("ann:s%C3%A9cret%40@", {}, BASIC),
        ("", {"token": "secret"}, "Bearer secret"),
    ],
)
def test_credentials(sink, userinfo, settings, header):
    with Service() as service:
        fill(service)
        service.intercept = guard(header)
        sink.once(service.url.replace("//", "//" + userinfo), since="all", **settings)
        assert_exact(sink, service)
        assert {name for name, _ in sink.records()} == {service.origin[7:] + "/sta"}


@pytest.mark.parametrize("in_form", [False, True])
def test_an_oauth2_token_is_renewed_when_it_expires(sink, in_form):
    with Service(page=20) as service:
        fill(service)

        def keycloak(request):
            token = f"t{len(service.requests) // 10}"
            if request.route != "/token":
                return guard(f"Bearer {token}")(request)
            basic = request.headers["Authorization"] == "Basic aWQ6c2VjcmV0"
            known = b"client_secret=secret" in request.body if in_form else basic
            if not known or b"grant_type=client_credentials" not in request.body:
                return 401, b"{}"
            service.requests += [""] * (-len(service.requests) % 10)
            return 200, b'{"access_token": "t%d"}' % (len(service.requests) // 10)

        service.intercept = keycloak
        oauth = {"token_url": service.origin + "/token", "client_id": "id"}
        sink.once(service.url, since="all", client_secret="secret", **oauth)
        assert_exact(sink, service)
        with pytest.raises(PqcityError, match="gave no token"):
            sink.once(service.url, client_secret="wrong", **oauth)


def test_https_is_verified_and_kept_to(sink):
    service = Service("ignores order", page=20)
    ca_file = service.use_tls(sink.folder)
    with service:
        fill(service)
        with pytest.raises(PqcityError, match="set ca_file"):
            SensorThingsInput(url=service.url).open(sink.folder).check()
        sink.once(service.url, since="all", ca_file=ca_file)
        assert_exact(sink, service)


def test_no_link_or_redirect_takes_credentials_elsewhere(sink):
    with Service("ignores order", page=20) as service, Service() as other:
        fill(service)
        url, service.origin = service.url, other.origin
        sink.once(url, since="all", token="secret")
        assert_exact(sink, service)
        service.intercept = lambda request: (302, b"", ("Location", other.url))
        with pytest.raises(PqcityError, match=re.escape(f"redirects to {other.origin}")):
            sink.once(url, token="secret")
        assert other.requests == []


@pytest.mark.parametrize(
    ("location", "secret", "target"),
    [
        ("/moved?a=1", True, "http://sta.example/moved?a=1"),
        ("https://sta.example/v1.1", True, "https://sta.example/v1.1"),
        ("https://sta.example:8443/v1.1", False, "https://sta.example:8443/v1.1"),
        ("https://sta.example:8443/v1.1", True, None),
        ("https://other.example\\@sta.example/v1.1", True, "https://sta.example/v1.1"),
        ("//other.example/v1.1", False, None),
        ("file:///etc/hostname", False, None),
        ("file://sta.example/etc/hostname", False, None),
    ],
)
def test_where_a_redirect_may_lead(location, secret, target):
    with nullcontext() if target else pytest.raises(client.Denied):
        assert client._redirect("http://sta.example/v1.1", location, secret) == target


@pytest.mark.parametrize("key", ["url", "token_url"])
def test_a_url_with_a_scheme_is_never_a_file(key):
    settings = {"url": "http://a", "token_url": "http://a", "client_id": "a", "client_secret": "b"}
    with pytest.raises(ValueError, match=f"{key} must start with http"):
        SensorThingsInput(**settings | {key: "file:///etc/hostname"})


def test_a_link_to_a_file_is_asked_of_the_service(sink):
    (sink.folder / "local.json").write_text('{"@iot.id": 99, "result": "local"}')
    with Service("ignores options") as service:
        page = {"value": [{"@iot.id": 1, "result": 1}]}
        page["@iot.nextLink"] = (sink.folder / "local.json").as_uri()
        service.intercept = lambda request: (200, json.dumps(page).encode())
        sink.once(service.url)
        assert any("local.json" in request for request in service.requests)
    assert list(sink.results().values()) == [1]


def test_a_token_request_follows_no_redirect(sink):
    with Service() as service, Service() as other:
        service.intercept = lambda request: (307, b"", ("Location", other.url))
        oauth = {"token_url": service.origin + "/token", "client_id": "a", "client_secret": "b"}
        with pytest.raises(PqcityError, match="gave no token"):
            sink.once(service.url, **oauth)
        assert other.requests == []


def test_no_password_is_taken_from_netrc(sink, monkeypatch):
    (sink.folder / "netrc").write_text("default login ann password secret\n")
    monkeypatch.setenv("NETRC", str(sink.folder / "netrc"))
    with Service() as service:
        service.put(1, NOW, 1)
        service.intercept = guard(None)
        sink.once(service.url)
        assert_exact(sink, service)


@pytest.mark.parametrize(("status", "cause"), [(401, "credentials"), (404, "path"), (0, "network")])
def test_errors_name_the_remedy_and_no_secret(sink, status, cause, caplog, monkeypatch):
    monkeypatch.setattr(poller, "ONCE_SECONDS", 0.1)
    with Service() as service:
        service.intercept = lambda request: (status, b"") if status else 1 / 0
        config = SensorThingsInput(url=service.url.replace("//", "//ann:secret@") + "?key=secret")
        with pytest.raises(PqcityError, match=cause) as error:
            sink.once(config.url)
    name = config.open(sink.folder).name
    assert "secret" not in f"{error.value}{sink.errors()}{caplog.text}{name}{config}"


def test_the_doctor_says_what_it_found(sink):
    with Service() as service:
        assert "no observations yet" in SensorThingsInput(url=service.url).open(sink.folder).check()
        fill(service)
        assert (
            SensorThingsInput(url=service.url).open(sink.folder).check().endswith("paged by time")
        )
        with pytest.raises(PqcityError, match="No Datastream matches 9"):
            SensorThingsInput(url=service.url, datastreams=[1, 9]).open(sink.folder).check()
