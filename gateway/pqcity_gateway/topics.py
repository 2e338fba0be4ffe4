"""MQTT topic filters. A broker may send a message once for each filter that matches it, so the
gateway subscribes only to filters that do not overlap."""

from collections.abc import Iterable
from itertools import zip_longest


def disjoint(filters: Iterable[str]) -> list[str]:
    """They match every topic that `filters` do, and no topic twice."""
    result: list[str] = []
    for one in filters:
        while other := next((other for other in result if _overlap(one, other)), None):
            result.remove(other)
            one = _covering(one, other)
        result.append(one)
    return result


def matches(filter: str, topic: str) -> bool:
    if topic.startswith("$") and filter[:1] in "+#":
        return False
    for wanted, level in zip_longest(filter.split("/"), topic.split("/")):
        if wanted == "#":
            return True
        if level is None or wanted not in ("+", level):
            return False
    return True


def _overlap(one: str, other: str) -> bool:
    if one.startswith("$") != other.startswith("$"):  # no wildcard matches a first level with $
        return False
    for a, b in zip_longest(one.split("/"), other.split("/")):
        if "#" in (a, b):
            return True
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return False
    return True


def _covering(one: str, other: str) -> str:
    levels = []
    for a, b in zip_longest(one.split("/"), other.split("/")):
        levels.append("#" if "#" in (a, b) else a if a == b else "+")
        if levels[-1] == "#":
            break
    return "/".join(levels)
