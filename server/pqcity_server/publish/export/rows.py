"""A reading as the `csv` and `jsonl` formats give it."""

import re
from contextlib import suppress

from msgspec import DecodeError, Raw, json

from pqcity_core.observation import too_deep
from pqcity_core.tabular import timestamp

from ...query.readings import Reading
from ...store import Row

_OVERLAY = ("raw_value", "value_flag", "mark_reason")
COLUMNS = (
    "node",
    "source",
    "series",
    "name",
    "property",
    "unit",
    "district",
    "observation_id",
    "time",
    "value",
    "result",
    "received",
    "json",
    *_OVERLAY,
)
_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
_HALF_PAIR = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_decode_members = json.Decoder(dict[str, Raw]).decode


def csv_row(reading: Reading) -> Row:
    """The values of `COLUMNS`."""
    written = result(reading.text), timestamp(reading.received), reading.text
    return *_shared(reading), *written, *_overlay(reading)


def json_object(reading: Reading) -> dict[str, object]:
    """For `msgspec.json.encode`, which writes `observation` digit for digit and on one line."""
    observation = _on_one_line(reading.text.encode())
    line = dict(zip(COLUMNS, _shared(reading), strict=False))
    line |= zip(_OVERLAY, _overlay(reading), strict=True)
    line |= {"received": timestamp(reading.received), "observation": observation}
    return line if observation else line | {"text": reading.text}


def _shared(reading: Reading) -> Row:
    """The columns from `node` to `value`."""
    time = None if reading.time is None else timestamp(reading.time)
    own, line = reading.series, reading.line
    origin = own.node, own.source, own.series
    about = line.name, line.property, line.unit, line.district
    return *origin, *about, reading.observation_id, time, reading.value


def _overlay(reading: Reading) -> Row:
    return reading.raw_value, reading.flag, reading.mark_reason


def published_result(reading: Reading, written: Raw | None) -> Raw | float | None:
    """For SensorThings: the result as it is written, unless the overlay has changed the value."""
    return reading.value if reading.is_overlaid else written


def result(text: str) -> str | None:
    """A string's content, or any other result as written."""
    written = members(text).get("result", b"null")
    if (token := bytes(written)).startswith(b'"'):
        return json.decode(token, type=str)
    return None if token == b"null" else token.decode()


def result_or_text(text: str) -> str | None:
    """The result, or the whole text if that is no observation."""
    return result(text) if members(text) else text


def members(text: str) -> dict[str, Raw]:
    """An observation's members as valid JSON; none if it is no object.

    Ingest accepts two things that JSON does not. A bare NaN or Infinity is quoted, and half a
    surrogate pair becomes U+FFFD.
    """
    if too_deep(text.encode()):
        return {}
    with suppress(DecodeError):
        return _decode_members(text)
    text = _CONSTANT.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    text = _HALF_PAIR.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    with suppress(DecodeError):
        return _decode_members(text)
    return {}


def _on_one_line(text: bytes) -> Raw | None:
    """None unless it is JSON."""
    try:
        return None if too_deep(text) else Raw(json.format(text, indent=-1))
    except (DecodeError, UnicodeDecodeError):
        return None
