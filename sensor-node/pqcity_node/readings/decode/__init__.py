"""From a message's bytes to entries. One file for each format."""

from collections.abc import Iterator

from ..entry import Entry
from ..rule import MappingRule
from ..unusable import Unusable
from . import influx, pairs, pattern, plain_json, senml, tree

MAX_MESSAGE_BYTES = 256_000


def entries(rule: MappingRule, payload: bytes) -> Iterator[Entry | Unusable]:
    """No entry holds a password. Raises `Unusable` if the whole message is."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Unusable(f"it is over {MAX_MESSAGE_BYTES:,} bytes")
    text = payload.strip(b"\0\r\n\t ").decode("utf-8-sig", "replace").strip()
    if not text:
        raise Unusable("it is empty")
    if rule.pattern:
        return pattern.entries(rule, text)
    if rule.format == "senml":
        return senml.entries(rule, text)
    if rule.format == "influx":
        return influx.entries(rule, text)
    if named := pairs.parse(text):
        return tree.entries(rule, named, all_text=True)
    return tree.entries(rule, plain_json.parse_or_bare(rule, text))
