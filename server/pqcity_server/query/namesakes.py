"""Words that tell apart the series of one name and measure, as stations of one make have."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from .series import Series
from .words import shortened

CHARACTERS = 40  # of each word
_NAMES: tuple[Callable[[Series], str], ...] = (  # the most telling first
    lambda each: each.node_label or each.node,
    lambda each: each.source,
    lambda each: each.district or "",
    lambda each: each.series,
    lambda each: f"no. {each.id}",
)
_OF_STATIONS = 2  # the first of those, either of which may name a station by itself


def tell_apart(lines: Iterable[Series]) -> None:
    """Sets `apart` from these lines alone, so it says nothing of any that a visitor may not see."""
    namesakes = defaultdict[tuple[str, str | None], list[Series]](list)
    for each in lines:
        each.apart = ()
        namesakes[each.title(), each.property].append(each)
    for alike in namesakes.values():
        _split(alike)


def _split(alike: list[Series]) -> None:
    """By node or source if one of them is enough, or else by the first name that differs."""
    if len(alike) == 1:
        return
    chosen: dict[str, list[Series]] = {}
    for at, name in enumerate(_NAMES):
        if chosen and at >= _OF_STATIONS:
            break
        groups = defaultdict[str, list[Series]](list)
        for each in alike:
            groups[shortened(name(each), CHARACTERS)].append(each)
        if len(groups) == len(alike):
            chosen = groups
            break
        if len(groups) > 1 and not chosen:
            chosen = groups
    for word, group in chosen.items():
        for each in group if word else ():
            each.apart += (word,)
        _split(group)
