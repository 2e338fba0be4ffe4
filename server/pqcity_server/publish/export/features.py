"""The FeatureOfInterest that a reading brings, as that of a sensor on a bus does."""

from typing import Any

from ...query.readings import Reading
from .rows import members


def feature_of(reading: Reading) -> dict[str, Any] | None:
    """Its properties as SensorThings names them. None unless the reading holds a `feature`."""
    if '"FeatureOfInterest"' not in reading.text:
        return None
    given = members(bytes(members(reading.text).get("FeatureOfInterest", b"")).decode())
    if "feature" not in given:
        return None
    usual = {
        "name": "Place of an observation",
        "description": "Where it was made",
        "encodingType": "application/geo+json",
    }
    return usual | {key: given[key] for key in (*usual, "feature", "properties") if key in given}
