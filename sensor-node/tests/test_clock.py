"""Readings that are taken before the node has found the time."""

import json
import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from pqcity_core.protocol.records import Kind, Record
from pqcity_node.outbox import timesync, undated
from pqcity_node.outbox.sink import OutboxFull
from pqcity_node.readings import clock
from pqcity_node.readings.items import Stamped
from support.captured import Captured

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z


@pytest.fixture
def pi(tmp_path, monkeypatch):
    """Thirty seconds after a boot with no RTC."""
    root = tmp_path / "root"
    pi = SimpleNamespace(now=clock.Moment(30, 30), online=False, outbox=Captured(tmp_path))
    monkeypatch.setattr(timesync, "ROOT", root)
    monkeypatch.setattr(clock, "now", lambda: pi.now)

    def write(path, text=""):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)

    def boot(id):
        write("proc/sys/kernel/random/boot_id", id)
        pi.outbox.close()
        pi.outbox = Captured(tmp_path)
        pi.outbox.clock.server_answers = lambda: pi.online

    def take(result, moment=None):
        moment = moment or pi.now
        body = json.dumps({"phenomenonTime": clock.iso(moment.clock), "result": result}).encode()
        pi.outbox.capture("probe", [Stamped(Record(Kind.READING, "t", body), moment=moment)])

    pi.write, pi.boot, pi.take = write, boot, take
    pi.times = lambda: {result: key[1] for key, result in pi.outbox.results().items()}
    boot("first")
    return pi


def test_readings_from_1970_get_their_time_even_after_a_restart(pi):
    pi.take(1)
    in_flight = pi.now = pi.now.shifted(60)
    assert "clock is set" in pi.outbox.date_waiting_readings() and pi.outbox.backlog() == 0
    assert pi.outbox.summary().backlog == 1
    pi.boot("first")
    pi.now = clock.Moment(NOON, 150)
    pi.take(2, in_flight)
    pi.take(3)
    assert pi.outbox.date_waiting_readings() is None
    assert pi.times() == {
        n: f"2026-03-01T{t}:00Z" for n, t in enumerate(("11:58", "11:59", "12:00"), 1)
    }


def test_the_time_of_the_last_shutdown_is_not_believed(pi):
    pi.write("run/systemd/timesync/other")
    pi.now = clock.Moment(NOON - 86_400, 30)
    pi.take(1)
    pi.now = pi.now.shifted(3600)
    assert pi.outbox.date_waiting_readings()
    pi.now = clock.Moment(NOON, 3630)
    pi.write("run/systemd/timesync/synchronized")
    pi.outbox.date_waiting_readings()
    assert pi.times() == {1: "2026-03-01T11:00:00Z"}


@pytest.mark.parametrize("reason", ["no timesyncd", "an RTC", "no NTP", "no room"])
def test_a_plausible_clock_is_not_doubted_for_ever(pi, monkeypatch, reason):
    pi.now, pi.online = clock.Moment(NOON, 30), reason == "no NTP"
    if reason != "no timesyncd":
        pi.write("run/systemd/timesync/other")
    if reason == "an RTC":
        pi.write("sys/class/rtc/rtc0/since_epoch", f"{NOON}\n")
    if reason == "no room":
        monkeypatch.setattr(undated, "MAX_BYTES", -1)
    pi.take(1)
    assert pi.outbox.backlog() == (reason in ("no timesyncd", "an RTC"))
    pi.now = pi.now.shifted(timesync.NTP_SECONDS + 1)
    assert pi.outbox.date_waiting_readings() is None and pi.times() == {1: "2026-03-01T12:00:00Z"}


def test_a_reboot_counts_what_it_makes_undatable_and_marks_what_is_doubtful(pi):
    pi.write("run/systemd/timesync/other")
    pi.take(1)
    pi.now = clock.Moment(NOON, 60)
    pi.take(2)
    pi.boot("second")
    pi.take(3)
    assert pi.outbox.date_waiting_readings() and pi.outbox.summary().lost == 1
    assert [json.loads(body)["resultQuality"] for body in pi.outbox.bodies()] == [
        "clock not synchronised"
    ]


def test_the_wait_is_bounded_and_outlives_damage(pi, monkeypatch):
    (pi.outbox.folder / undated.OUTBOX_2_FILE).write_bytes(b"noise" * 1000)
    pi.boot("first")
    pi.take(1)
    monkeypatch.setattr(undated, "MAX_BYTES", 0)
    with pytest.raises(OutboxFull, match="clock is not set"):
        pi.take(2)
    pi.now = clock.Moment(NOON, 30)
    pi.outbox.date_waiting_readings()
    assert pi.times() == {1: "2026-03-01T12:00:00Z"} and pi.outbox.summary().lost == 1


@pytest.mark.parametrize("keeper", ["run/chrony/chronyd.pid", "etc/fake-hwclock.data"])
def test_the_last_shutdown_is_not_believed_without_timesyncd(pi, monkeypatch, tmp_path, keeper):
    def timedatectl_says(answer):
        (program := tmp_path / "timedatectl").write_text(f"#!/bin/sh\necho {answer}\n")
        program.chmod(0o755)
        timesync._kernel_is_synced.cache_clear()

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    pi.write(keeper)
    timedatectl_says("no")
    pi.now = clock.Moment(NOON - 86_400, 30)
    pi.take(1)
    assert pi.outbox.date_waiting_readings() and pi.times() == {}
    pi.now = clock.Moment(NOON, 90)
    timedatectl_says("yes")
    assert pi.outbox.date_waiting_readings() is None
    assert pi.times() == {1: "2026-03-01T11:59:00Z"}


def test_readings_that_waited_beside_an_outbox_of_format_2_are_sent_once(pi):
    path = pi.outbox.folder / undated.OUTBOX_2_FILE
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("CREATE TABLE reading (id, source, series, body, boot_id, uptime, clock)")
        for id, time, uptime in ((1, "1970-01-01T00:00:30Z", 30), (2, "2026-03-01T09:00Z", None)):
            body = json.dumps({"phenomenonTime": time, "result": id}).encode()
            row = id, "probe", "t", body, "first", uptime, 30
            old.execute("INSERT INTO reading VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    saved = path.read_bytes()
    pi.boot("first")
    path.write_bytes(saved)  # as a kill just before its removal leaves it
    pi.boot("first")
    pi.now = clock.Moment(NOON, 90)
    assert pi.outbox.date_waiting_readings() is None and not path.exists()
    assert pi.times() == {1: "2026-03-01T11:59:00Z", 2: "2026-03-01T09:00Z"}
    assert len(pi.outbox.bodies()) == 2


def test_waiting_readings_are_rescued_from_a_damaged_outbox(pi):
    pi.take(1)
    pi.outbox._file._set_aside()
    pi.now = clock.Moment(NOON, 90)
    assert pi.outbox.date_waiting_readings() is None
    assert pi.times() == {1: "2026-03-01T11:59:00Z"} and pi.outbox.summary().lost == 0
