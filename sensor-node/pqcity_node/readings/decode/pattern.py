"""Any text, by a regular expression with named groups."""

from collections.abc import Iterator
from itertools import islice
from re import Match

from ..entry import MAX_VALUES, Entry
from ..rule import MappingRule, compiled
from ..unusable import Unusable
from . import tree

MAX_SECONDS = 1  # for one message; other threads run meanwhile


def entries(rule: MappingRule, text: str) -> Iterator[Entry]:
    lines = text.replace("\r\n", "\n")  # so that $ matches at the end of each
    found = compiled(rule.pattern).finditer(lines, concurrent=True, timeout=MAX_SECONDS)
    try:
        matches = [match.groupdict() for match in islice(filter(_has_text, found), MAX_VALUES + 1)]
    except (TimeoutError, MemoryError):
        raise Unusable(
            f"`pattern` takes over {MAX_SECONDS} s on it; avoid a repeat within a repeat"
        ) from None
    if len(matches) > MAX_VALUES:
        raise Unusable(f"it has over {MAX_VALUES:,} values")
    if not matches and not rule.optional:
        raise Unusable("`pattern` does not match it; set optional = true if that is expected")
    items = [{name: part.strip() for name, part in one.items() if part} for one in matches]
    return tree.entries(rule, items, all_text=True, is_list_of_items=True)


def _has_text(match: Match[str]) -> bool:
    return any(match.groupdict().values())
