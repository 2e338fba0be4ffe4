"""`type = "influx"`: line protocol, to InfluxDB 1's /write or InfluxDB 2's /api/v2/write.

A point is known by its tags and its time. The tags are only what never changes, so a repeat or a
correction overwrites its point even after the series was given another name.

A write cannot remove a field. So a point whose value was withdrawn is deleted and written again.
"""

import re
from collections.abc import Iterator, Sequence

from ...config.forward import Target
from ...store import IDS_A_BATCH
from .. import export
from .http import Answer, Http
from .influxql import MEASUREMENT, InfluxQl, Point
from .sender import Failed, Item, Outcome, escape

_TEXT = "text/plain; charset=utf-8"
_IN_TAG = str.maketrans({each: "\\" + each for each in ",= "})
_IN_STRING = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"})


class Influx(Http):
    def __init__(self, target: Target) -> None:
        super().__init__(target, "Token")
        # Without `precision`, both versions read times as nanoseconds.
        kept = [each for each in self.url.query.split("&") if not each.startswith("precision=")]
        self.url = self.url._replace(query="&".join(kept))
        self._queries = InfluxQl(target)

    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        lines = [line(item).encode() for item in items]
        for outcome in self.post_lines(items, lines, _TEXT, _all_dropped):
            if not outcome.refusal:
                self._remove_old_values(outcome.items)
            yield outcome

    def close(self) -> None:
        super().close()
        self._queries.close()

    def _remove_old_values(self, written: Sequence[Item]) -> None:
        """The cursor has not passed these, so a stop after a delete loses no point."""
        latest = {_point(item): item for item in written}
        ids = {point: item.id for point, item in latest.items() if item.reading.value is None}
        for point in self._queries.delete_those_with_values(ids):
            if refusal := self.request("POST", line(latest[point]).encode(), _TEXT).refusal:
                raise Failed(refusal)


def _point(item: Item) -> Point:
    r = item.reading
    # A tag cannot hold a line break, nor a backslash in every place.
    tags = tuple((key, escape(text, "\\")) for key, text in sorted(r.series.origin().items()))
    if r.time is None:  # a batch's readings share their time of receipt
        return Point(tags, round(r.received * 1e6) * 1000 + r.id % IDS_A_BATCH)
    return Point(tags, round(r.time * 1e6) * 1000)


def line(item: Item) -> str:
    r, (tags, nanoseconds) = item.reading, _point(item)
    head = [f"{key}={text.translate(_IN_TAG)}" for key, text in tags if text]
    texts = {"id": item.id, "observation_id": r.observation_id}
    texts |= {"result": export.result(r.text) or ""}
    described = {
        "name": r.line.name,
        "property": r.line.property,
        "unit": r.line.unit,
        "district": r.line.district,
    }
    texts |= {key: text for key, text in described.items() if text}
    if r.flag or r.series.overlaid or item.turn:  # empty ones overwrite what an overlay once said
        texts |= {"value_flag": r.flag or "", "mark_reason": r.mark_reason or ""}
    fields = [f'{key}="{text.translate(_IN_STRING)}"' for key, text in texts.items()]
    # `has_value` is right even where an old value cannot be removed.
    fields += ["has_value=false"] if r.value is None else ["has_value=true", f"value={r.value!r}"]
    return f"{','.join([MEASUREMENT, *head])} {','.join(fields)} {nanoseconds}"


def _all_dropped(answer: Answer, count: int) -> bool:
    """As when a long history lies beyond the target's retention, which halving would crawl over."""
    # InfluxDB 2 quotes some points before the count, and names the database after it.
    counts = re.findall(rb" dropped=(\d+)", answer.body.partition(b"partial write: ")[2])
    return counts[-1:] == [b"%d" % count]
