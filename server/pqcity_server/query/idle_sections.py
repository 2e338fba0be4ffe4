"""Finds the sections of `server.toml` that do nothing, which is most often a mistyped name."""

from collections.abc import Iterator

from pqcity_core.disk.config import quote

from ..config import ServerConfig
from ..config.labels import Labels
from ..config.selection import Terms, is_pattern, matches
from ..config.series import KEYS
from ..store import Database, lines
from . import limits, series


def find(db: Database, settings: ServerConfig) -> Iterator[str]:
    """A line for each."""
    names = {name for (name,) in db.rows("SELECT name FROM node")}
    for number, section in enumerate(settings.node, 1):
        for each in section.patterns:
            if not (each in names or (is_pattern(each) and any(matches(each, n) for n in names))):
                yield (
                    f"[[node]] number {number}: {quote(each)} matches no node. "
                    "`pqcity server nodes` lists them."
                )
    labels, known = Labels(settings, names), lines.read(db)
    pairs = list(lines.by_rule(known, labels))
    joined = {later.sent.id for later, _ in pairs if later.place[0] is not None}
    clashes = {later.sent.id: (later, old) for later, old in pairs if not later.fits(old)}
    derived = labels.derived(sent := [each.sent for each in known])
    with_reassigned = labels.with_reassigned(sent)
    for at, (rule, ids) in enumerate(labels.covered(sent)):
        given = zip(KEYS, rule.terms(), strict=True)
        keys = ", ".join(f"{key} = {_written(terms)}" for key, terms in given if terms)
        title = f"[[series]] number {at + 1}" + f" ({keys})" * bool(keys)
        if not (ids or derived[at]):
            yield f"{title} matches no series. `pqcity server series` lists them."
        elif at in with_reassigned:
            yield (
                f"{title} does not apply to the sensor that got this id in a reset. Say which you "
                'mean, with source = "NAME#1" for the earlier ids or "NAME#2" for the later.'
            )
        elif rule.continues is not None and (clashing := clashes.keys() & ids):
            later, old = clashes[min(clashing)]
            yield (
                f"{title}: `continues` does not join a series in {quote(old.unit or '')} to one in "
                f"{quote(later.unit or '')}. Give both the same `unit`, and a `calibration` if the "
                "values need converting."
            )
        elif rule.continues is not None and joined.isdisjoint(ids):
            yield f"{title}: `continues` matches no earlier series, or goes round in a ring."
    for target in settings.forward:
        if series.chosen_ids(db, target.selection(), strict=False) == set():
            yield f"[[forward]] {target.name} matches no series. `pqcity server series` lists them."
    for number, (limit, covered) in enumerate(limits.covered(db, settings.limit), 1):
        if not covered:
            yield (
                f"[[limit]] number {number} matches no series. `pqcity server series` lists them, "
                "and [[series]] can give one a `property`."
            )
        elif not limit.unit and (unit := limits.first_unit(covered)):
            yield f"[[limit]] number {number} has no `unit`, and is taken to be in {quote(unit)}."


def _written(terms: Terms) -> str:
    listed = ", ".join(map(quote, terms))
    return listed if len(terms) == 1 else f"[{listed}]"
