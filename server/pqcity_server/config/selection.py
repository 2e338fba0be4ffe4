"""How commands, sections of `server.toml` and addresses choose nodes and series.

A term is an id or a name, whole or as a pattern with `*`, `?` and `[0-9]`. Ids count first, and
exactly. Names count only where no id matches, and then in any case and without accents. A series'
id hides names only on its own node, so no node can change what is chosen of another.
"""

import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, reduce
from operator import and_
from typing import NamedTuple

from msgspec import Struct

Terms = tuple[str, ...]  # any one of them may match; with none, everything does
Term = str | int | tuple[str | int, ...]  # the same, as a section writes it
FIELDS = ("node", "source", "series", "name", "district")
_ACCENTS = re.compile("[\u0300-\u036f]")
_RESET = re.compile(r"(.+)#([2-9]|[1-9]\d{1,8})", re.ASCII | re.DOTALL)


class Selection(Struct, frozen=True, kw_only=True):
    """Some series, and a range of their readings. All that is given must hold."""

    node: Terms = ()  # by name, or else by label
    source: Terms = ()
    series: Terms = ()  # by id at the source, or else by name
    name: Terms = ()  # series by name alone
    district: Terms = ()
    since: float | None = None
    until: float | None = None  # left out

    def terms(self) -> dict[str, Terms]:
        """Those of the `FIELDS` that are given."""
        return {field: given for field in FIELDS if (given := getattr(self, field))}

    def words(self) -> str:
        """Its terms, for people."""
        return "; ".join(f"{field} {', '.join(given)}" for field, given in self.terms().items())

    def limits_series(self) -> bool:
        return bool(self.terms())

    def limits_time(self) -> bool:
        return self.since is not None or self.until is not None


class Candidate(NamedTuple):
    """All by which a series can be chosen."""

    id: int
    node: str
    source: str
    series: str
    name: str | None
    district: str | None = None


def terms_of(given: Term) -> Terms:
    return tuple(map(str, given if isinstance(given, tuple) else [given]))


def selection_of(node: Term, source: Term, series: Term, district: Term) -> Selection:
    """From the keys of a section."""
    return Selection(
        node=terms_of(node),
        source=terms_of(source),
        series=terms_of(series),
        district=terms_of(district),
    )


def fold(text: str) -> str:
    """So that "no2" finds NO₂, and "munchen" finds München."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()


def is_pattern(text: str | None) -> bool:
    return not {"*", "?", "["}.isdisjoint(text or "")


def matches(term: str, text: str) -> bool:
    """As a shell does. A name such as `Level [m]` also matches itself."""
    return term == text or (is_pattern(term) and fnmatch.fnmatchcase(text, term))


def before_resets(source: str) -> tuple[str, int]:
    """A source whose service resets its ids goes on as `NAME#2`. Gives the name and the number."""
    found = "#" in source and _RESET.fullmatch(source)
    return (found[1], int(found[2])) if found else (source, 1)


class _Texts(defaultdict[str, set[int]]):
    """Ids by a text of theirs. A term with no pattern is looked up."""

    def __init__(self, pairs: Iterable[tuple[str, int]]) -> None:
        super().__init__(set)
        for text, id in pairs:
            self[text].add(id)

    def matching(self, term: str) -> set[int]:
        texts = [term, *fnmatch.filter(self, term)] if is_pattern(term) else [term]
        return set().union(*(self.get(text, ()) for text in texts))


class NodeIndex:
    """Finds nodes. `labels` has the whole fleet, by name."""

    def __init__(self, labels: Mapping[str, str | None]) -> None:
        self._labels, self._names = labels, list(labels)
        self._by_name = _Texts((name, at) for at, name in enumerate(labels))
        self.find = cache(self._find)
        self.found_by_label: list[str] = []  # the terms so far that a new node may take over

    def __contains__(self, name: str) -> bool:
        return name in self._labels

    def __len__(self) -> int:
        return len(self._labels)

    def _find(self, term: str) -> set[str]:
        if not (found := self._by_name.matching(term)):
            found = self._folded.matching(fold(term))
            self.found_by_label += [term] if found else []
        return {self._names[at] for at in found}

    @cached_property
    def _folded(self) -> _Texts:
        pairs = enumerate(self._labels.items())
        return _Texts((fold(text), at) for at, texts in pairs for text in texts if text)


class SeriesIndex:
    """Finds series. Of each node, `candidates` has every series or none."""

    def __init__(self, nodes: NodeIndex, candidates: Iterable[Candidate]) -> None:
        self._nodes, self._candidates = nodes, {each.id: each for each in candidates}
        self._texts, self.find = cache(self._index), cache(self._find)

    def select(self, selection: Selection) -> set[int]:
        """The ids of those that its terms choose. The caller must not change the set."""
        chosen = [self._any(field, terms) for field, terms in selection.terms().items()]
        return reduce(and_, sorted(chosen, key=len)) if chosen else set(self._candidates)

    def _any(self, field: str, terms: Terms) -> set[int]:
        found = [self.find(field, term) for term in terms]
        return found[0] if len(found) == 1 else set().union(*found)

    def _find(self, field: str, term: str) -> set[int]:
        if field == "node":
            by_node = self._texts("node")
            return {id for name in self._nodes.find(term) for id in by_node.get(name, ())}
        if field == "source":  # `NAME` covers `NAME#2`, and `NAME#1` is the time before a reset
            first = self._texts("source").get(term[:-2], ()) if term.endswith("#1") else ()
            whole = self._texts("whole source").matching(term)
            return whole.union(first, self._texts("source").matching(term))
        if field == "series":
            by_id = self._texts("series").matching(term)
            settled = {self._candidates[id].node for id in by_id}
            by_name = self.find("name", term)
            return by_id | {id for id in by_name if self._candidates[id].node not in settled}
        return self._texts(field).matching(fold(term))

    def _index(self, field: str) -> _Texts:
        def pairs() -> Iterator[tuple[str, int]]:
            for each in self._candidates.values():
                if field == "whole source":
                    yield before_resets(each.source)[0], each.id
                elif (text := getattr(each, field)) is not None:
                    yield fold(text) if field in ("name", "district") else text, each.id

        return _Texts(pairs())
