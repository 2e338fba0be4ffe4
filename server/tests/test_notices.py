"""Notices, through Apprise to a webhook, with the passing of time simulated."""

import gc
import html
import json
import re
import time
from contextlib import closing

import pytest

from pqcity_core.protocol.frames import Reason
from pqcity_server.query.watch import server as rules
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import Unavailable, cursors
from support.notices import Operator
from support.simulator import reading
from support.targets import Hook, forward
from support.web import described

HOUR = 3600
LIMITS = 'series = [{node = "pi", high = 100, low = 0, no_data = 9999}]'


@pytest.fixture
def hook():
    with closing(Hook()) as hook:
        yield hook


@pytest.fixture
def operator(server, hook):
    server.configure('zone = "Asia/Kolkata"')
    return Operator(server, hook)


@pytest.fixture
def pi(server):
    server.configure(LIMITS)
    node = server.enrol("pi", mode=None)
    node.capture(described("1", name="River\n<b>level", unit="cm"))
    return node


def test_one_notice_for_a_crossing_one_for_its_end_and_few_for_flapping(server, operator, pi):
    operator.measure(pi, *[150, 50] * 20, age=2 * HOUR)  # a backfill
    operator.measure(pi, 100, 9999, "high")
    assert operator.wait() == []
    operator.measure(pi, 100.5)
    (notice,) = operator.wait()
    what = "IST  River <b>level (series 1) of pi: "
    assert notice.endswith(f"{what}100.5 cm is above its high limit of 100 cm.")
    operator.restart()
    operator.measure(pi, 50, age=600)  # a latecomer
    operator.measure(pi, 130)
    assert operator.wait() == []
    operator.measure(pi, 90)
    (notice,) = operator.wait()
    assert notice.endswith(f"{what}90 cm is back within its high limit of 100 cm.")

    notices = []
    for value in [101, 99] * 6:
        operator.measure(pi, value)
        notices += operator.wait(20)
    assert len(notices) == 1 and "above" in notices[0]
    operator.restart()
    assert ["back within" in each for each in operator.wait(200, 6)] == [True]
    operator.measure(pi, -1)
    assert "-1 cm is below its low limit of 0 cm" in operator.wait()[0]


def test_a_crossing_is_told_after_a_nodes_clock_steps_back_50_minutes(operator, pi):
    operator.measure(pi, 50)
    assert operator.wait() == []
    operator.measure(pi, 150, age=50 * 60)
    assert ["150 cm is above" in each for each in operator.wait()] == [True]


def test_a_flood_is_told_after_the_recipient_and_the_server_were_down(server, operator, pi, hook):
    hook.answer, hook.location = lambda _: 307, f"{hook.url}/elsewhere"
    for value in 150, 50:
        operator.measure(pi, value)
        assert operator.wait(4, 5) == []
    assert server.troubles() == {"notices": "Notices to URL 1 (json) fail: it answered HTTP 307."}
    assert {path for path, _ in hook.requests} == {"/s3cret"}
    assert "s3cret" not in (server.folder / "keys" / "alarms.json").read_text()
    operator.restart()
    hook.answer = lambda _: 200
    notice = operator.wait()[0]
    assert ["above" in notice, "back within" in notice.splitlines()[1]] == [True, True]
    assert server.troubles() == {}


@pytest.mark.parametrize("restarts", [False, True])
def test_an_erasure_takes_a_queued_notice_with_it(server, operator, pi, hook, restarts):
    hook.answer = lambda _: 503
    operator.measure(pi, 4711.5, 50, 4712.5)
    operator.measure(pi, 222, series="kept")
    assert operator.wait(4, 5) == [] and hook.requests
    server.erase("pi", series="1")
    files = [*(server.folder / "keys").rglob("*"), *(server.folder / "data").rglob("*")]
    held = b"".join(path.read_bytes() for path in files if path.is_file())
    assert not re.search(rb"River|471[12]\.5", held)
    hook.answer = lambda _: 200
    if restarts:
        operator.restart()
    told = " ".join(operator.wait(600, 6))
    assert "222 is above" in told and not re.search(r"River|471[12]\.5|eries 1\b", told)
    operator.measure(pi, 150)
    assert "150 is above" in operator.wait()[0]


@pytest.mark.parametrize(
    ("service", "url", "field", "most"),
    [
        ("discord.NotifyDiscord", "discord://1234567890/abcdefghijklmnop", "content", 2000),
        ("telegram.NotifyTelegram", "tgram://123456789:abcdefg_hijklmnop/100", "text", 4096),
    ],
)
def test_a_flood_fits_in_chat_messages(server, pi, hook, monkeypatch, service, url, field, most):
    def shown(post):
        """Telegram counts what is left of HTML, and in UTF-16."""
        text = post[field]
        return html.unescape(re.sub("</?b>", "", text)) if post.get("parse_mode") else text

    monkeypatch.setattr(f"apprise.plugins.{service}.notify_url", f"{hook.url}/")
    monkeypatch.setattr(f"apprise.plugins.{service}.request_rate_per_sec", 0)
    hook.answer = lambda body: (
        200 if len(shown(json.loads(body)).encode("utf-16")) / 2 <= most else 400
    )
    operator = Operator(server, hook, url)
    for n in range(60):
        pi.capture(described(f"g{n}", name=f"🌊 Gauge {n} of R&D " + "x" * 5000 * (n == 7)))
        pi.capture(reading(n, 150, time.time(), f"g{n}"))
    pi.drain()
    posts = operator.posts(16, 9)
    assert len(posts) == len(hook.requests) > 1  # none was refused
    told = re.findall(r"🌊 Gauge (\d+) of R&D", "".join(map(shown, posts)))
    assert sorted(map(int, told)) == list(range(60))


def test_a_name_with_an_at_sign_stays_as_it_is_for_programs(operator, pi):
    pi.capture(described("1", name="level@weir"))
    operator.measure(pi, 150)
    assert "level@weir" in operator.wait()[0]


def test_a_name_calls_nobody_in_a_chat(server, pi, hook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"{hook.url}/")
    name = "@everyone <@&12> <!channel> <users/all>"
    pi.capture(described("1", name=name))
    chat = Operator(server, hook, "discord://1234567890/abcdefghijklmnop")
    chat.measure(pi, 150)
    (post,) = chat.posts(16, 9)
    assert not re.search(r"@[\w&]|<!|<users", post["content"])
    assert name in post["content"].replace("\N{ZERO WIDTH SPACE}", "")


def test_a_service_that_takes_less_than_it_is_known_to_gets_shorter_notices(operator, pi, hook):
    hook.answer = lambda body: 200 if len(body) < 700 else 413
    for n in range(12):
        operator.measure(pi, 150, series=f"g{n}")
    told = "".join(operator.wait(600, 16))
    assert told.count("is above") == 12


def test_many_silent_nodes_are_told_once_and_in_one_line(server, operator):
    names = [f"n{n:02}" for n in range(40)]
    rows = [(name, b"", 0, time.time() - 2 * HOUR) for name in names]
    server.db.insert("node (name, identity, enrolled, last_seen)", rows)
    (notice,) = operator.wait(60)
    assert "40 nodes, silent: n00; n01;" in notice and notice.endswith("n29 and 10 more.")
    operator.restart()
    assert operator.wait(60) == []
    notices = []
    for name in names[:20]:
        now = server.clocks.true_time()
        server.db.change("UPDATE node SET last_seen = ? WHERE name = ?", now, name)
        notices += operator.wait(10, 2)
    notices += operator.wait(600)
    assert len(notices) <= 4 and "n00: It is reporting again." in notices[0]
    assert "nodes, silent no longer: " in notices[-1]


def test_a_silent_series_of_a_node_that_reports(server, operator):
    node, now = server.enrol("pi"), time.time()
    node.capture(*(reading(n, time=now - 3 * HOUR + 60 * n) for n in range(110)))
    node.drain()
    assert operator.wait(70) == []  # the node has only just connected
    (notice,) = operator.wait(1000, 11)
    assert "Series 1 of pi: It has gone silent." in notice
    server.clocks.passed = 0  # since the views go by the database's clock
    node.capture(reading(200, time=now))
    node.drain()
    assert "Series 1 of pi: It has readings again." in operator.wait(1100, 12)[0]


def test_a_database_that_does_not_answer_is_told_after_a_minute(server, operator, monkeypatch):
    def fail(*_):
        raise Unavailable("it is gone")

    with monkeypatch.context() as patch:
        patch.setattr(type(server.db), "run", fail)
        for server.clocks.passed in 0, 50, 70, 90:
            assert not operator.hook.taken
            for chore in operator.notifier.chores:
                chore()
    told = operator.wait(30)
    assert "cannot use its database: it is gone" in told[0] and "answers again" in told[1]


def test_the_fleets_and_the_servers_other_faults(server, operator, monkeypatch):
    def beat(backlog):
        status = {"version": "1", "backlog": backlog, "backlog_age": 700, "interval": 9000}
        node.sender.beat(json.dumps(status).encode())
        node.settle()

    node = server.enrol("pi")
    beat(0)
    beat(100)
    assert operator.wait(20) == []
    beat(200)
    server.configure(forward(type="webhook", url="http://127.0.0.1:9/s3cret", name="archive"))
    operator.measure(node, 1)
    server.db.change("UPDATE batch SET time = time - 700")
    cursors.note_error(server.db, "archive", "HTTP 503")
    server.ingest.writer.refusals.count("pi", Reason.BAD_SIGNATURE, 3)
    server.upkeep()
    for task in "backup", "audit":
        server.db.note_task(task, time.time(), False, "Oops.")
    with monkeypatch.context() as patch:
        patch.setattr(rules, "LOW_DISK_BYTES", 10**18)
        (notice,) = operator.wait(20)
    for words in (
        "pi: A growing backlog of 200 readings",
        "Forwarding to archive fails: HTTP 503",
        "pi: Refused as suspicious: 3 frames",
        "backup failed: Oops.",
        "audit found faults: Oops.",
        "The disk has only",
    ):
        assert words in notice
    beat(0)
    cursors.advance(server.db, "archive", 0, 2**40, 0, ["reading '1'"])
    server.db.change("UPDATE task SET ok = 1")
    (notice,) = operator.wait(20)
    assert len(notice.splitlines()) == 6 and "archive lacks readings: it has refused 1" in notice
    (notice,) = operator.wait(2 * HOUR, 6)
    assert notice.count("for an hour.") == 2


def test_a_flood_that_release_1_0_had_not_told_is_told_and_its_file_goes(server, pi, hook):
    pi.drain()
    server.watch()
    alarm = {"kind": "high", "subject": '["pi","test","1"]', "time": time.time(), "name": "River"}
    flood = [
        alarm | {"raised": True, "text": "It rose."},
        alarm | {"raised": False, "text": "Fell."},
    ]
    erased = [each | {"subject": '["pi","test","gone"]'} for each in flood]
    old = server.folder / "keys" / "notices.json"
    old.write_text(json.dumps({"queues": {url: {"a": flood, "b": erased} for url in "12"}}))
    server.restart()
    (notice,) = Operator(server, hook).wait()
    assert [line.rpartition("of pi: ")[2] for line in notice.splitlines()] == ["It rose.", "Fell."]
    assert not old.exists()


def test_a_restore_does_not_raise_a_crossing_whose_end_was_told(server, operator, pi, tmp_path):
    operator.measure(pi, 150)
    assert len(operator.wait()) == 1
    backup(server.folder, tmp_path / "backup")
    operator.measure(pi, 50)
    assert "back within" in operator.wait()[0]
    operator.notifier.close()
    del operator.notifier  # its connections end with its process
    gc.collect()
    server.stop()
    restore(server.folder, tmp_path / "backup", system=server.clocks.system)
    server.restart()
    for _ in range(2):
        operator.restart()
        assert operator.wait() == []
    operator.measure(pi, 60)  # the node also sends again what the backup lacks
    assert operator.wait() == []
    operator.measure(pi, 170)
    assert "170 cm is above" in operator.wait()[0]
