"""Reads and changes the members of an Observation, and leaves the others as they were written."""

from msgspec import Raw, json

from ..jsontext import members


def member(body: bytes, name: str) -> bytes | None:
    found = members(Raw(body)).get(name)
    return None if found is None else bytes(found)


def with_members(body: bytes, **changed: object) -> bytes:
    """`body` is a JSON object."""
    written: dict[str, object] = {key: Raw(bytes(one)) for key, one in members(Raw(body)).items()}
    return json.encode(written | changed)
