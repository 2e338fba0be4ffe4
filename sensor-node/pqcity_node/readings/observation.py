"""An Observation that a device posts. It is kept as written, less any password."""

import secrets

from msgspec import Raw, json

from pqcity_core.observation import parse_time
from pqcity_core.protocol.records import Kind, Record

from .clock import Moment, iso
from .decode import plain_json
from .items import GivenId, Item, Stamped
from .jsontext import members, text_of
from .mapping import digest
from .processing.bodies import with_members
from .redaction import may_hold_a_password, without_secrets
from .unusable import Unusable


def observation_item(series: str, body: bytes, arrival: Moment) -> Item:
    """`body` is a JSON object with no white space. Raises `Unusable`."""
    if may_hold_a_password(text := body.decode()):
        written = plain_json.parse(text)
        body = body if (kept := without_secrets(written)) == written else json.encode(kept)
    fields = members(Raw(body))
    if "result" not in fields:
        raise Unusable('An Observation needs a "result".')
    id, time = text_of(fields.get("@iot.id")) or text_of(fields.get("id")), None
    if bytes(fields.get("phenomenonTime", b"null")) != b"null":
        if (time := parse_time(text_of(fields["phenomenonTime"]))[0]) is None:
            raise Unusable('Write phenomenonTime as "2026-01-31T12:00:00Z", or leave it out.')
        return Item(Record(Kind.READING, series, body), given_id=GivenId(id, time) if id else None)
    stamped = {"phenomenonTime": iso(arrival.clock)}
    if not id:
        stamped["@iot.id"] = secrets.token_hex(8)  # the clock may repeat a time
    given = GivenId(id, arrival.clock, digest(body.decode())) if id else None
    record = Record(Kind.READING, series, with_members(body, **stamped))
    return Stamped(record, moment=arrival, given_id=given)
