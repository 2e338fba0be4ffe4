"""Readings that are taken before the node has found the time."""

import json
from types import SimpleNamespace

import pytest

from pqcity_core.protocol.records import Kind, Record
from pqcity_node.outbox import undated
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
    monkeypatch.setattr(undated, "ROOT", root)
    monkeypatch.setattr(clock, "now", lambda: pi.now)

    def write(path, text=""):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)

    def boot(id):
        write("proc/sys/kernel/random/boot_id", id)
        pi.sink = undated.DatingSink(pi.outbox, tmp_path, lambda: pi.online)

    def take(result, moment=None):
        moment = moment or pi.now
        body = json.dumps({"phenomenonTime": clock.iso(moment.clock), "result": result}).encode()
        pi.sink.capture("probe", [Stamped(Record(Kind.READING, "t", body), moment=moment)])

    pi.write, pi.boot, pi.take = write, boot, take
    pi.times = lambda: {result: key[1] for key, result in pi.outbox.results().items()}
    boot("first")
    return pi


def test_readings_from_1970_get_their_time_even_after_a_restart(pi):
    pi.take(1)
    in_flight = pi.now = pi.now.shifted(60)
    assert "clock is set" in pi.sink.release() and pi.outbox.backlog() == 0
    pi.boot("first")
    pi.now = clock.Moment(NOON, 150)
    pi.take(2, in_flight)
    pi.take(3)
    assert pi.sink.release() is None
    assert pi.times() == {
        n: f"2026-03-01T{t}:00Z" for n, t in enumerate(("11:58", "11:59", "12:00"), 1)
    }
    assert not (pi.outbox.folder / undated.FILE).exists()


def test_the_time_of_the_last_shutdown_is_not_believed(pi):
    pi.write("run/systemd/timesync/other")
    pi.now = clock.Moment(NOON - 86_400, 30)
    pi.take(1)
    pi.now = pi.now.shifted(3600)
    assert pi.sink.release()
    pi.now = clock.Moment(NOON, 3630)
    pi.write("run/systemd/timesync/synchronized")
    pi.sink.release()
    assert pi.times() == {1: "2026-03-01T11:00:00Z"}


@pytest.mark.parametrize("reason", ["no timesyncd", "an RTC", "no NTP", "no room"])
def test_a_plausible_clock_is_not_doubted_for_ever(pi, monkeypatch, reason):
    pi.now, pi.online = clock.Moment(NOON, 30), reason == "no NTP"
    if reason != "no timesyncd":
        pi.write("run/systemd/timesync/other")
    if reason == "an RTC":
        pi.write("sys/class/rtc/rtc0/since_epoch", f"{NOON}\n")
    if reason == "no room":
        monkeypatch.setattr(undated, "MAX_BYTES", 0)
    pi.take(1)
    assert pi.outbox.backlog() == (reason in ("no timesyncd", "an RTC"))
    pi.now = pi.now.shifted(undated.NTP_SECONDS + 1)
    assert pi.sink.release() is None and pi.times() == {1: "2026-03-01T12:00:00Z"}


def test_a_reboot_counts_what_it_makes_undatable_and_marks_what_is_doubtful(pi):
    pi.write("run/systemd/timesync/other")
    pi.take(1)
    pi.now = clock.Moment(NOON, 60)
    pi.take(2)
    pi.boot("second")
    pi.take(3)
    assert pi.sink.release() and pi.outbox.summary().lost == 1
    assert [json.loads(body)["resultQuality"] for body in pi.outbox.bodies()] == [
        "clock not synchronised"
    ]


def test_the_wait_is_bounded_and_outlives_damage(pi, monkeypatch):
    (pi.outbox.folder / undated.FILE).write_bytes(b"noise" * 1000)
    pi.boot("first")
    pi.sink.release()
    pi.take(1)
    monkeypatch.setattr(undated, "MAX_BYTES", 0)
    with pytest.raises(OutboxFull, match="clock is not set"):
        pi.take(2)
    pi.now = clock.Moment(NOON, 30)
    pi.sink.release()
    assert pi.times() == {1: "2026-03-01T12:00:00Z"} and pi.outbox.summary().lost == 1
