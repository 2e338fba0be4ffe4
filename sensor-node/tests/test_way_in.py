"""True readings, written as loggers and devices write them, are held exactly, or a stop says why.

`PQCITY_DRAWS=5000` makes a long run.
"""

import json
import os
import re
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from random import Random
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret
from pqcity_node.inputs.base.files import visit
from pqcity_node.readings.clock import Moment
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import to_items
from pqcity_node.readings.rule import MappingRule
from support.loggers import SHIFTS, Files, JsonLines, Table, draw_samples
from support.sensors import Bench

DRAWS = int(os.environ.get("PQCITY_DRAWS", "60"))
GROUPS = 4


def held(bench):
    """As the server would hold them current: series, time and value."""
    facts = ((series, interpret(body)) for (_, series, _), body in bench.current().items())
    return Counter((series, one.time, one.value) for series, one in facts)


class Site:
    """A logger, a node, and a technician who sets a key only when a stop names it."""

    def __init__(self, draw, bench):
        self.draw, self.bench, zone = draw, bench, draw.choice(list(SHIFTS))
        self.writer = JsonLines(draw) if draw.random() < 0.2 else Table(draw, zone)
        self.files = Files(draw, bench.folder, self.writer)
        self.samples = draw_samples(draw, zone, self.writer.stations)
        is_table = isinstance(self.writer, Table)
        self.keys = (
            {"type": "csv", "path": self.files.path} if is_table else {"url": self.files.path}
        )
        if "columns" in self.writer.keys:
            self.keys["columns"] = self.writer.keys["columns"]
        # With no `zone`, nothing shows that a log which begins in the second pass does so.
        first = datetime.fromtimestamp(self.samples[0].time, ZoneInfo(zone))
        self._begins_in_the_hour = (
            first.utcoffset() != first.replace(fold=not first.fold).utcoffset()
        )
        if self.writer.clock == "local" and (draw.random() < 0.6 or first.fold):
            self.keys["zone"] = zone
        self.offered = {}  # the samples that were in the files at some poll
        self.zoneless = set()  # those of them that were there while local times had no `zone`
        self.excused = set()  # those that were there only while it was stopped
        self.edits, self.stop, self.met_half_a_line = 0, None, False

    def poll(self):
        self.stop = None
        for sample in self.files.shown:
            if self.writer.clock == "local" and "zone" not in self.keys:
                self.zoneless.add(sample[:2])
        while True:
            try:
                self.bench.read(**self.keys)
                break
            except PqcityError as error:
                if not self._mend(str(error)):
                    break
        for sample in self.files.shown:
            if not self.stop:
                self.excused.discard(sample[:2])
            elif sample[:2] not in self.offered:
                self.excused.add(sample[:2])
            self.offered[sample[:2]] = sample

    def run(self):
        draw, files, size = self.draw, self.files, len(self.writer.stations)
        watchful = draw.choice([0.2, 0.7, 1])
        for at in range(0, len(self.samples), size):
            is_calm = not self._is_repeated_hour(self.samples[max(0, at - 3 * size) : at + size])
            if at and draw.random() < 0.25:
                files.rotate()
            if at and draw.random() < 0.1:
                files.restart()
                if at >= 2 * size and is_calm and not files.rewrites:
                    files.write(self.samples[at - 2 * size : at])  # what it had not yet confirmed
            midway = (draw.randrange(10**6), self.poll) if at and draw.random() < 0.1 else None
            self.met_half_a_line |= bool(midway)  # if it looks whole, the rest is a correction
            files.write(self.samples[at : at + size], midway)
            if not at or draw.random() < watchful:
                self.poll()
                if files.rewrites and len(files.shown) > size and is_calm and draw.random() < 0.2:
                    self._edit()
        self.poll()

    def _edit(self):
        at = self.draw.randrange(len(self.files.shown))
        if not self._is_repeated_hour(self.files.shown) and not self.stop:
            sample, self.edits = self.files.shown[at], self.edits + 1
            self.files.shown[at] = sample._replace(values=sample.values | {"hum": -self.edits})
            self.files.rewrite()
            self.poll()

    def _is_repeated_hour(self, samples):
        """A row that comes again or changes there cannot be told from the hour's second pass."""
        autumns = [datetime.fromisoformat(autumn).timestamp() for autumn, _ in SHIFTS.values()]
        return any(abs(one.time - at) < 12 * 3600 for one in samples for at in autumns)

    def _mend(self, message):
        named = {
            key: value
            for key, value in self.writer.keys.items()
            if re.search(rf"(Set|set|,) `?{key}\b", message) and key not in self.keys
        }
        if "zone" in named and self.writer.clock != "local":
            raise AssertionError(f"a needless stop: {message}")
        self.keys |= named
        if not named:
            assert "nothing yet tells which" in message or "holds no observations" in message, (
                message
            )
            self.stop = message
        return bool(named)

    def check(self):
        stored, on_show = held(self.bench), {sample[:2] for sample in self.files.shown}
        if self._begins_in_the_hour and not self.files.rewrites:
            # A whole file within that hour, with none before it, is counted as lost.
            near = {at for at in self.offered if at[0] < self.samples[0].time + 7200}
            self.excused |= near if self.bench.summary().lost else set()
        for place, sample in self.offered.items():
            times = [sample.time]
            if place in self.zoneless and not ("zone" in self.keys and place in on_show):
                times.append(self.writer.face(sample.time))  # read as UTC, and gone or not mended
            temp = self.writer.series(sample, "temp"), sample.values["temp"]
            time = next((time for time in times if stored[temp[0], time, temp[1]] > 0), None)
            assert time or place in self.excused, f"{sample} is missing"
            for name, value in sample.values.items() if time else ():
                stored[self.writer.series(sample, name), time, value] -= 1
        assert not +stored, f"these are not true readings, or are held twice: {+stored}"
        assert not -stored, f"these are missing: {-stored}"
        if not self.excused and len(self.offered) == len(self.samples):
            assert self.bench.summary().lost == 0
        if not (self.edits or self.zoneless or self.met_half_a_line):
            assert len(self.bench.records()) == len(self.bench.current()), "sent twice"


@pytest.mark.parametrize("group", range(GROUPS))
def test_files(tmp_path, monkeypatch, group):
    monkeypatch.setattr(visit, "SETTLE_SECONDS", float("inf"))  # the files' times are drawn too
    for seed in range(group, DRAWS, GROUPS):
        (folder := tmp_path / str(seed)).mkdir()
        with closing(Bench(folder)) as bench:
            site = Site(Random(seed), bench)
            try:
                site.run()
                site.check()
            except AssertionError as error:
                error.add_note(f"seed {seed}: {site.files.keeping}, {site.keys}, in {folder}")
                raise


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


def as_json(samples, id, local):
    (sample,) = samples
    return json.dumps({"id": id, "at": local, **sample.values})


def with_history(samples, id, local):
    *history, live = samples
    older = [{"t": int(one.time * 1000), **one.values} for one in history]
    return json.dumps({"at": iso(live.time), **live.values, "history": older})


def as_form(samples, id, local):
    (sample,) = samples
    return urlencode({"PASSKEY": "hush", "at": local, **sample.values})


def as_senml(samples, id, local):
    base = samples[-1].time
    records = [
        {"n": name, "v": value, "t": one.time - base}
        for one in samples
        for name, value in one.values.items()
    ]
    return json.dumps([records[0] | {"bt": base}, *records[1:]])


def as_line_protocol(samples, id, local):
    fields = [",".join(f"{name}={value}" for name, value in one.values.items()) for one in samples]
    return "\n".join(
        f"m {f} {int(one.time)}000000000" for f, one in zip(fields, samples, strict=True)
    )


DEVICES = [  # each with its keys, and the most samples that it puts in a message
    (as_json, {"time": "at", "id": "id"}, 1),
    (with_history, {"time": ["t", "at"]}, 3),
    (as_form, {"time": "at"}, 1),
    (as_senml, {"format": "senml"}, 3),
    (as_line_protocol, {"format": "influx"}, 3),
]


def test_messages(tmp_path):
    """They come twice, overlap and overtake each other, and their counter starts over."""
    for seed in range(DRAWS):
        draw = Random(seed)
        zone, (write, keys, most) = draw.choice(list(SHIFTS)), draw.choice(DEVICES)
        samples, rule = draw_samples(draw, zone, [""]), MappingRule(zone=zone, **keys)
        table, messages, id = Table(draw, zone), [], 0
        sent = 0
        for end, sample in enumerate(samples, 1):
            if end - sent < most and end < len(samples) and draw.random() < 0.5:
                continue
            start = max(0, sent - draw.randrange(most))
            id = 1 if draw.random() < 0.1 else id + 1
            local = iso(table.face(sample.time)).removesuffix("+00:00")
            text, sent = write(samples[start:end], id, local), end
            for _ in range(draw.choice([1, 1, 2])):
                messages.append((sample.time + draw.uniform(0, 900), text))
        (folder := tmp_path / str(seed)).mkdir()
        with closing(Bench(folder)) as bench:
            for arrival, text in sorted(messages):
                readings, unusable = map_message(rule, text.encode(), Moment(arrival, arrival))
                assert not unusable, (seed, text)
                bench.capture("device", to_items(readings, rule))
            stored = Counter(
                (re.split(r"[./]", series)[-1], time, value)
                for series, time, value in held(bench).elements()
            )
        true = Counter((name, one.time, v) for one in samples for name, v in one.values.items())
        assert stored == true, (seed, write.__name__)
