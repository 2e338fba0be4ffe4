"""Draws true readings, and writes them to files as data loggers do."""

import gzip
import json
import os
import shutil
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

# When each zone's clocks go back, and when they go forward.
SHIFTS = {
    "Europe/Berlin": ("2026-10-25T01:00Z", "2026-03-29T01:00Z"),
    "America/New_York": ("2026-11-01T06:00Z", "2026-03-08T07:00Z"),
    "Australia/Sydney": ("2026-04-04T16:00Z", "2026-10-03T16:00Z"),
}
QUANTITIES = {"temp": "°C", "hum": "%", "level": "m"}
STATIONS = ("Quay", "Mill Lane")
KEEPINGS = ("append", "rename", "copy", "gzip", "dated", "daily", "window", "newest first", "one")


class Sample(NamedTuple):
    """What one station measured at one time."""

    time: float
    station: str
    values: dict[str, float]


def draw_samples(draw, zone, stations):
    step = draw.choice([300, 600, 900, 1800, 3600])
    count = draw.randint(4, 30)
    around = draw.choice([*SHIFTS[zone], SHIFTS[zone][0], "2026-06-13T23:00Z"])
    start = datetime.fromisoformat(around).timestamp() - step * draw.randrange(count)
    start += draw.choice([0, 0, 60 * draw.randrange(5)])
    steady = draw.random() < 0.3  # one quantity never changes
    samples = []
    for number in range(count):
        for station in stations:
            base = 10 * len(samples)
            values = {
                name: base + n + draw.choice([0.25, 0.5]) for n, name in enumerate(QUANTITIES)
            }
            values["level"] = 0.5 if steady and not station else values["level"]
            samples.append(Sample(start + number * step, station, values))
    return samples


class Table:
    """One way of writing samples as CSV. `keys` are those that a user has to be told of."""

    def __init__(self, draw, zone):
        self.zone, self._draw = ZoneInfo(zone), draw
        self.clock = draw.choice(
            ["Z", "offset", "epoch", "utc", "title", "local", "local", "local"]
        )
        self.shape = draw.choice(["wide", "wide", "units", "two rows", "bare", "stations", "long"])
        self.stations = STATIONS if self.shape in ("stations", "long") else ("",)
        self.delimiter, self._end = draw.choice(",;\t"), draw.choice(["\n", "\r\n"])
        self._comma = self.delimiter == ";" and draw.random() < 0.7
        self._date = draw.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y"])
        self._time = draw.choice(["%H:%M", "%H:%M:%S", "%I:%M %p"])
        self._split = self.clock in ("utc", "title", "local") and draw.random() < 0.4
        self._above = draw.choice(["", "", "\ufeff", "Logger 7" + self._end, "# site" + self._end])
        self._titles = ["Date", "Time"] if self._split else ["Timestamp"]
        self._order = list(QUANTITIES)
        self.keys = {"zone": zone, "time_format": f"{self._date} {self._time}"}
        if self.shape == "bare":
            self.keys["columns"] = self._titles + self._order
            self.clock = self.clock.replace("title", "utc")
        if self.stations != ("",):
            self.keys["device"] = "{site}"
        if self.shape == "long":
            self.keys |= {"key": "parameter", "value": "value"}

    def reprogram(self):
        """As after a restart with a new program."""
        if self.shape != "bare":
            self._draw.shuffle(self._order)
        if self.shape != "bare" and not self._split:
            self._titles = [self._draw.choice(["Time", "Zeit", "datetime"])]

    def header(self, is_first=True):
        titles, above = list(self._titles), self._above if is_first else ""
        titles[-1] += " (GMT-05:00)" * (self.clock == "title")
        blank, names = [""] * len(titles), self._order
        rows = {
            "wide": [titles + names],
            "units": [titles + names, blank + [QUANTITIES[name] for name in names]],
            "two rows": [blank + names, titles + ["Out"] * len(names)],
            "bare": [],
            "stations": [["site", *titles, *names]],
            "long": [["site", *titles, "parameter", "value"]],
        }[self.shape]
        return above + "".join(map(self._line, rows))

    def rows(self, sample):
        time = self._time_cells(sample.time)
        numbers = {n: str(sample.values[n]).replace(".", ".,"[self._comma]) for n in self._order}
        if self.shape == "long":
            return "".join(self._line([sample.station, *time, *pair]) for pair in numbers.items())
        return self._line([*filter(None, [sample.station]), *time, *numbers.values()])

    def series(self, sample, name):
        name += " Out" * (self.shape == "two rows")
        return f"{sample.station}/{name}" if sample.station else name

    def face(self, time):
        """What the clock shows, read as UTC."""
        return datetime.fromtimestamp(time, self.zone).replace(tzinfo=UTC).timestamp()

    def _time_cells(self, time):
        if self.clock == "epoch":
            return [str(int(time))]
        if self.clock in ("Z", "offset"):
            zone = UTC if self.clock == "Z" else self.zone
            return [datetime.fromtimestamp(time, zone).isoformat().replace("+00:00", "Z")]
        shown = {"utc": time, "title": time - 5 * 3600, "local": self.face(time)}[self.clock]
        cells = [datetime.fromtimestamp(shown, UTC).strftime(f) for f in (self._date, self._time)]
        return cells if self._split else [" ".join(cells)]

    def _line(self, cells):
        return self.delimiter.join(cells) + self._end


class JsonLines:
    """Writes samples as observations, whose ids start over when it is restarted."""

    stations, clock, shape = ("",), "Z", "lines"

    def __init__(self, draw):
        self.keys, self._has_ids, self._ids, self._next = {}, draw.random() < 0.8, {}, 1

    def reprogram(self):
        self._next = 1

    def header(self, is_first=True):
        return ""

    def rows(self, sample):
        if sample.time not in self._ids:
            self._ids[sample.time], self._next = self._next, self._next + 1
        time = datetime.fromtimestamp(sample.time, UTC).isoformat()
        id = {"@iot.id": self._ids[sample.time]} if self._has_ids else {}
        rows = (
            id | {"phenomenonTime": time, "result": value, "Datastream": {"@iot.id": name}}
            for name, value in sample.values.items()
        )
        return "".join(json.dumps(row) + "\n" for row in rows)

    def series(self, sample, name):
        return name


class Files:
    """The logger's folder. `keeping` says how it keeps the files from growing without end."""

    def __init__(self, draw, folder, writer):
        self.keeping, self._writer, self._folder = draw.choice(KEEPINGS), writer, folder
        self.rewrites = self.keeping in ("window", "newest first", "one")
        self.path = "logs/*.log" if self.keeping == "daily" else "logs/well.log"
        self.shown = []  # the samples that the files hold
        self._size = len(writer.stations) * (1 if self.keeping == "one" else draw.randint(2, 9))
        self._number, self._now = 0, 0
        self._late = draw.choice([2, 2, 2, 200 * 86_400])  # or the files are copied in months later
        (folder / "logs").mkdir()
        self._begin()

    @property
    def live(self):
        name = f"{self._number:03}.log" if self.keeping == "daily" else "well.log"
        return self._folder / "logs" / name

    def write(self, samples, midway=None):
        """`midway` is called when a part of the text is written, and gives that part's length."""
        self._now = max(self._now + 1, samples[-1].time + self._late)
        self.shown += [sample for sample in samples if sample not in self.shown]
        if self.rewrites:
            self.shown = self.shown[-self._size :]
            return self.rewrite()
        text = "".join(map(self._writer.rows, samples)).encode()
        if midway:
            cut, poll = midway
            self._append(text[: cut % len(text)])
            poll()
            text = text[cut % len(text) :]
        return self._append(text)

    def rewrite(self):
        rows = self.shown[:: -1 if self.keeping == "newest first" else 1]
        self.live.write_bytes(b"")
        self._append((self._writer.header() + "".join(map(self._writer.rows, rows))).encode())

    def restart(self):
        self._writer.reprogram()
        if not self.rewrites:
            self._append(self._writer.header(is_first=False).encode())

    def rotate(self):
        if self.rewrites or self.keeping == "append":
            return
        live, self._number = self.live, self._number + 1
        suffix = ".gz" * (self.keeping == "gzip")
        if self.keeping == "dated":
            live.rename(live.with_name(f"well-202601{self._number:02}.log"))
        elif self.keeping != "daily":
            for number in range(self._number - 1, 0, -1):
                older = live.with_name(f"well.log.{number}{suffix}")
                older.rename(live.with_name(f"well.log.{number + 1}{suffix}"))
            first = live.with_name(f"well.log.1{suffix}")
            if self.keeping == "rename":
                live.rename(first)
            else:
                first.write_bytes((gzip.compress if suffix else bytes)(live.read_bytes()))
                shutil.copystat(live, first)
        self._begin()

    def _begin(self):
        self.live.write_bytes(b"")
        self._append(self._writer.header().encode())

    def _append(self, text):
        with self.live.open("ab") as file:
            file.write(text)
        self._now += 0.001
        os.utime(self.live, (self._now, self._now))
