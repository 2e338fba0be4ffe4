"""`type = "influx"`: line protocol, to InfluxDB 1's /write or InfluxDB 2's /api/v2/write.

A point is known by its tags and its time. The tags are only what never changes, so a repeat or a
correction overwrites its point even after the series was given another name.
"""

import re
from collections.abc import Iterator, Sequence

from ...config.forward import Target
from ...store import IDS_A_BATCH
from .. import export
from .http import Answer, Http
from .sender import Item, Outcome, escape

MEASUREMENT = "readings"
_IN_TAG = str.maketrans({each: "\\" + each for each in ",= "})
_IN_STRING = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"})


class Influx(Http):
    def __init__(self, target: Target) -> None:
        super().__init__(target, "Token")
        # Without `precision`, both versions read times as nanoseconds.
        kept = [each for each in self.url.query.split("&") if not each.startswith("precision=")]
        self.url = self.url._replace(query="&".join(kept))

    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        lines = [line(item).encode() for item in items]
        return self.post_lines(items, lines, "text/plain; charset=utf-8", _all_dropped)


def line(item: Item) -> str:
    r = item.reading
    # A tag cannot hold a line break, nor a backslash in every place.
    tags = dict(sorted(r.series.origin().items()))
    head = [f"{k}=" + escape(text, "\\").translate(_IN_TAG) for k, text in tags.items() if text]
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
    # A write cannot remove a field, so `has_value` tells when a correction has withdrawn the value.
    fields += ["has_value=false"] if r.value is None else ["has_value=true", f"value={r.value!r}"]
    if r.time is None:  # a batch's readings share their time of receipt
        nanoseconds = round(r.received * 1e6) * 1000 + r.id % IDS_A_BATCH
    else:
        nanoseconds = round(r.time * 1e6) * 1000
    return f"{','.join([MEASUREMENT, *head])} {','.join(fields)} {nanoseconds}"


def _all_dropped(answer: Answer, count: int) -> bool:
    """As when a long history lies beyond the target's retention, which halving would crawl over."""
    # InfluxDB 2 quotes some points before the count, and names the database after it.
    counts = re.findall(rb" dropped=(\d+)", answer.body.partition(b"partial write: ")[2])
    return counts[-1:] == [b"%d" % count]
