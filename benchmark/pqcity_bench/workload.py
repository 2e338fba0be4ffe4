"""Invented observations with the shape, size and variety of Toronto's bike-share feed.

The same arguments give the same bytes on every machine, so that runs can be compared.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

PAYLOAD_OBSERVATIONS = 100
KEM, SIGNATURE = "ML-KEM-768", "ML-DSA-65"  # of pqcity and the prototype alike, in `pipeline`

_FIRST_ID = 1_123_456
_START = datetime(2026, 2, 16, 21, 55, tzinfo=UTC)
_LINK = "https://toronto-bikeshare-dock.example.org/v1.0/Observations"


def observation(index: int) -> bytes:
    """One observation, as 427 bytes of JSON until the ids outgrow seven digits."""
    noise = blake2b(b"%d" % index, digest_size=3).digest()
    # As in the real feed: a few milliseconds apart, sometimes tied, and mostly small counts.
    moment = _START + timedelta(milliseconds=12 * index + noise[0] % 13)
    bikes = 10 + noise[1] * noise[2] // 800
    link = f"{_LINK}({_FIRST_ID + index})"
    return (
        f'{{"@iot.id":{_FIRST_ID + index},"@iot.selfLink":"{link}",'
        f'"phenomenonTime":"{moment.isoformat(timespec="milliseconds")[:-6]}Z",'
        f'"result":"{bikes}","resultTime":null,'
        f'"Datastream@iot.navigationLink":"{link}/Datastream",'
        f'"FeatureOfInterest@iot.navigationLink":"{link}/FeatureOfInterest"}}'
    ).encode()


def observations(count: int = PAYLOAD_OBSERVATIONS, start: int = 0) -> Iterator[bytes]:
    """`count` observations, oldest first. Ranges that do not overlap share no id."""
    return map(observation, range(start, start + count))


def page(count: int = PAYLOAD_OBSERVATIONS, start: int = 0) -> bytes:
    """The same observations as a SensorThings service would answer with them."""
    return b'{"value":[' + b",".join(observations(count, start)) + b"]}"
