"""SensorThings POST bodies as readings. A device's own tokens are kept as it wrote them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Raw, json
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from pqcity_core.observation import parse_time, too_deep
from pqcity_core.protocol.limits import MAX_LABEL, MAX_NESTING, MAX_RECORD_BYTES
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.inputs.sensorthings.entities import array_rows
from pqcity_node.inputs.sensorthings.series import Fields, series_of
from pqcity_node.readings.clock import Moment, iso
from pqcity_node.readings.items import Item, Stamped
from pqcity_node.readings.jsontext import UNREADABLE, Malformed, elements, members, opener, text_of

MAX_ROWS = 10_000  # in one CreateObservations
MAX_ROW_BYTES = 8_000_000  # of them all, once each has its components' names


def observation(body: bytes, device: str, datastream: str, arrival: Moment) -> Item:
    with _parsed(body, b"{", "one Observation, as a JSON object") as value:
        fields = members(value)
        series = _series(fields, device, datastream)
        return _item(series, value, fields, arrival)


def data_arrays(body: bytes, device: str, arrival: Moment) -> list[Item | None]:
    """None for a row that is no observation, which the standard answers with "error"."""
    items: list[Item | None] = []
    size = 0
    with _parsed(body, b"[", "a JSON array of Datastream, components and dataArray") as value:
        for block in map(members, elements(value)):
            if "dataArray" not in block:
                raise BadRequest("Each entry needs a dataArray.")
            series = _series(block, device, "")
            for row in array_rows(block):
                size += len(row)
                if len(items) >= MAX_ROWS or size > MAX_ROW_BYTES:
                    raise RequestEntityTooLarge(f"Send at most {MAX_ROWS} rows and 8 MB at once.")
                try:
                    items.append(_item(series, row, members(row), arrival))
                except (BadRequest, RequestEntityTooLarge):
                    items.append(None)
    return items


@contextmanager
def _parsed(body: bytes, bracket: bytes, wanted: str) -> Iterator[Raw]:
    if too_deep(body):
        raise BadRequest(f"The JSON is nested over {MAX_NESTING} deep.")
    try:
        value = Raw(json.format(body.decode("utf-8-sig").encode(), indent=-1))
        if opener(value) != bracket:
            raise BadRequest(f"Send {wanted}.")
        yield value
    except (*UNREADABLE, Malformed) as error:
        raise BadRequest(f"Send {wanted}, in UTF-8: {error}") from None


def _series(fields: Fields, device: str, datastream: str) -> str:
    """It starts with the device's name, so that no device can correct another's readings."""
    for key in ("Datastream", "MultiDatastream"):
        if not datastream and key in fields and opener(fields[key]) == b"{":
            datastream = series_of(members(fields[key]), key != "Datastream")
    series = "/".join(filter(None, [device, datastream]))
    if not series:
        raise BadRequest(
            'Add "Datastream": {"@iot.id": ID}, or POST to Datastreams(ID)/Observations.'
        )
    if len(series) > MAX_LABEL or "\0" in series:
        raise BadRequest(f"A Datastream's id is text of at most {MAX_LABEL} characters.")
    return series


def _item(series: str, value: Raw, fields: Fields, arrival: Moment) -> Item:
    body, time = bytes(value), fields.get("phenomenonTime")
    if "result" not in fields:
        raise BadRequest('An Observation needs a "result".')
    if untimed := time is None or bytes(time) == b"null":
        stamped: dict[str, object] = {key: Raw(bytes(inner)) for key, inner in fields.items()}
        stamped["phenomenonTime"] = iso(arrival.clock)
        if not text_of(fields.get("@iot.id")) and not text_of(fields.get("id")):
            stamped["@iot.id"] = secrets.token_hex(8)  # the clock may repeat a time
        body = json.encode(stamped)
    elif parse_time(text_of(time))[0] is None:
        raise BadRequest('Write phenomenonTime as "2026-01-31T12:00:00Z", or leave it out.')
    if len(body) > MAX_RECORD_BYTES:
        raise RequestEntityTooLarge(f"An Observation has at most {MAX_RECORD_BYTES} bytes.")
    record = Record(Kind.READING, series, body)
    return Stamped(record, moment=arrival) if untimed else Item(record)
