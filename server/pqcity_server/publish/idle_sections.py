"""Finds the sections of `server.toml` that do nothing, which is most often a mistyped name."""

from collections.abc import Iterator

from pqcity_core.disk.config import quote

from ..config import ServerConfig
from ..config.labels import Labels
from ..config.series import is_pattern, matches, patterns
from ..store import Database, lines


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
    labels, known = Labels(settings), lines.read(db)
    used = {at for each in known for at in labels.covering(each.place)}
    continuing = [later for later, earlier in lines.by_rule(known, labels) if earlier]
    joined = {at for s in continuing if s.line is not None for at in labels.covering(s.place)}
    for at, rule in enumerate(settings.series):
        given = zip(("node", "source", "series"), patterns(rule), strict=True)
        keys = ", ".join(f"{key} = {quote(value)}" for key, value in given if value is not None)
        title = f"[[series]] number {at + 1}" + f" ({keys})" * bool(keys)
        if at not in used:
            yield f"{title} matches no series. `pqcity server series` lists them."
        elif rule.continues is not None and at not in joined:
            yield f"{title}: `continues` matches no earlier series, or goes round in a ring."
