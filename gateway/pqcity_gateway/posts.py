"""SensorThings POST bodies as readings. A device's own tokens are kept as it wrote them."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Raw, json
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from pqcity_core.observation import too_deep
from pqcity_core.protocol.limits import MAX_LABEL, MAX_NESTING, MAX_RECORD_BYTES
from pqcity_node.inputs.sensorthings.entities import array_rows
from pqcity_node.inputs.sensorthings.series import Fields, series_of
from pqcity_node.readings.clock import Moment
from pqcity_node.readings.items import Item
from pqcity_node.readings.jsontext import UNREADABLE, Malformed, elements, members, opener
from pqcity_node.readings.observation import observation_item
from pqcity_node.readings.unusable import Unusable

MAX_ROWS = 10_000  # in one CreateObservations
MAX_ROW_BYTES = 8_000_000  # of them all, once each has its components' names


def observation(body: bytes, device: str, datastream: str, arrival: Moment) -> Item:
    with _parsed(body, b"{", "one Observation, as a JSON object") as value:
        return _item(_series(members(value), device, datastream), value, arrival)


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
                    items.append(_item(series, row, arrival))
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


def _item(series: str, value: Raw, arrival: Moment) -> Item:
    try:
        item = observation_item(series, bytes(value), arrival)
    except Unusable as case:
        raise BadRequest(str(case)) from None
    if len(item.record.body) > MAX_RECORD_BYTES:
        raise RequestEntityTooLarge(f"An Observation has at most {MAX_RECORD_BYTES} bytes.")
    return item
