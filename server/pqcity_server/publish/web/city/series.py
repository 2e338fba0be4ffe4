"""Each series' state, latest value and troubles. Series that continue each other count as one."""

from collections.abc import Iterator, Sequence
from operator import gt, lt

from msgspec import Struct

from ....store import IDS_A_BATCH, Database, Row, marks
from ....store.rollups import HOUR
from ...grafana import silence
from ...grafana.sql import in_dialect
from ...node_health import Trouble
from ...words import span
from ..figures import number

STATES = ("active", "new", "silent", "misdated", "empty", "retired", "revoked")
AT_ONCE = 500  # series in one statement, so that no reader holds a snapshot for long
FUTURE_SECONDS = 300  # a time further ahead than this is wrong
WARN_SECONDS = 7 * 24 * HOUR  # for which a reading with a wrong time counts as trouble

_READINGS = "FROM reading WHERE state = 1 AND series_id = s.id"
_RECEIVED = (
    f"(SELECT time FROM batch WHERE id = (SELECT max(id + 0) {_READINGS} AND {{}}) / {IDS_A_BATCH})"
)
_LATEST = f"(SELECT {{}} {_READINGS} AND time <= ? ORDER BY time DESC, id DESC LIMIT 1)"
_SERIES = f"""SELECT s.id, s.line, s.node, s.source, s.series,
        coalesce(s.name, s.property, 'Series ' || s.series), s.property, s.unit, s.district,
        s.high, s.low, s.retired, {_LATEST.format("time")},
        nullif({_LATEST.format("value")}, s.no_data),
        {_RECEIVED.format("time IS NULL")}, {_RECEIVED.format("time > ?")}
    FROM series s WHERE s.id IN """


class Series(Struct, gc=False):
    id: int
    line: int  # the id of the latest series that continues it, or its own
    node: str
    source: str
    series: str
    name: str
    property: str | None
    unit: str | None
    district: str | None
    high: float | None
    low: float | None
    retired: int
    last_time: float | None
    value: float | None
    undated_at: float | None  # when a reading with no readable time last arrived
    future_at: float | None  # the same for one that is dated in the future
    state: str = "empty"
    cadence: float | None = None  # the usual wait between readings
    troubles: list[Trouble] = []
    earlier: list["Series"] = []  # those that it continues


def survey(db: Database, now: float, lines: Sequence[int] | None = None) -> list[Series]:
    """Every series that no other continues, or those of them with these ids."""
    if lines is None:
        rows = db.rows("SELECT id FROM series_info")
    else:
        rows = db.among("SELECT id FROM series_info WHERE coalesce(line, id) IN {}", lines)[0]
    ids, found = sorted(id for (id,) in rows), dict[int, Series]()
    for start in range(0, len(ids), AT_ONCE):
        found |= {each.id: each for each in _read(db, ids[start : start + AT_ONCE], now)}
    for each in found.values():
        if each.line != each.id and (latest := found.get(each.line)):
            latest.earlier.append(each)
    return [each for each in found.values() if each.line == each.id]


def _read(db: Database, ids: list[int], now: float) -> Iterator[Series]:
    """Silence is judged by the dashboards' own rule."""
    pulse = in_dialect(silence.pulse(f"series_info s WHERE s.id IN {marks(ids)}"), db.dialect)
    query = f"WITH {pulse} SELECT id, last_time, cadence, state FROM pulse"
    pulses: dict[int, Row] = {row[0]: row[1:] for row in db.rows(query, *ids)}
    for row in db.rows(_SERIES + marks(ids), *[now + FUTURE_SECONDS] * 3, *ids):
        series = Series(*row)
        last_time, series.cadence, state = pulses.get(series.id, (None, None, "empty"))
        if last_time is not None and last_time <= now + FUTURE_SECONDS:
            if series.last_time is None or series.last_time < last_time:  # it has expired
                series.last_time, series.value = last_time, None
        elif series.last_time is None and (series.undated_at or series.future_at):
            state = "misdated"
        series.state = "retired" if series.retired and state != "revoked" else state
        if series.state not in ("retired", "revoked"):
            series.troubles += _troubles(series, now)
        yield series


def _troubles(series: Series, now: float) -> Iterator[Trouble]:
    def written(value: float) -> str:
        return f"{number(value)} {series.unit or ''}".strip()

    if series.state == "silent" and series.last_time is not None:
        wait = f"The usual wait is {span(series.cadence or 0)}."
        cause = f"No reading for {span(now - series.last_time)}. {wait}"
        yield Trouble("silent", cause, series.last_time)
    elif (value := series.value) is not None:
        for limit, way, is_past in ((series.high, "above", gt), (series.low, "below", lt)):
            if limit is not None and is_past(value, limit):
                reading = f"{written(value)}, measured {span(now - (series.last_time or 0))} ago,"
                yield Trouble("limit", f"{reading} is {way} its limit of {written(limit)}.", None)
    for received, cause in (
        (series.undated_at, "It has readings whose times cannot be read. No chart shows them."),
        (series.future_at, "It has readings dated in the future. Check its clock and zone."),
    ):
        if received and (series.state == "misdated" or now - received < WARN_SECONDS):
            yield Trouble("times", cause, None)
