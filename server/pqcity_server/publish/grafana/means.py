"""The kinds of mean of `store/sums.py`, as aggregates. Each takes the name of a kind's column."""

from pqcity_core.overlay import LARGEST, TURN

from ...store.sums import LOUDEST, NO_DIRECTION, WEIGHTED
from .sql import COUNT


def counts(kind: str, value: str) -> str:
    return f"abs({value}) < CASE {kind} WHEN 'energy' THEN {LOUDEST} ELSE {LARGEST} END"


def weight(statistic: str) -> str:
    """Of `reading_text r`."""
    count = f"coalesce({COUNT}, 1)"
    return f"""CASE WHEN {statistic} IS NULL THEN 1 WHEN {statistic} IN {WEIGHTED} THEN {count}
        WHEN {count} = 0 THEN 0 ELSE 1 END"""


def of_values(kind: str, value: str, weight: str = "1") -> str:
    radians = f"radians(CASE WHEN abs({value}) > {1 / LARGEST} THEN {value} ELSE 0 END)"
    total = f"""sum({weight} * CASE {kind} WHEN 'arithmetic' THEN {value}
        WHEN 'energy' THEN exp({value} * ln(10) / 10) ELSE cos({radians}) END)"""
    across = f"sum({weight} * CASE {kind} WHEN 'vector' THEN sin({radians}) END)"
    return of_totals(kind, total, across, f"sum({weight})")


def of_totals(kind: str, total: str, across: str, weight: str) -> str:
    return f"""CASE WHEN {weight} = 0 THEN NULL
        WHEN {kind} = 'arithmetic' THEN {total} / {weight}
        WHEN {kind} = 'energy' THEN 10 * ln({total} / {weight}) / ln(10)
        WHEN abs({total}) + abs({across}) > {NO_DIRECTION} * {weight}
        THEN degrees(atan2({across}, {total}))
            + CASE WHEN {across} < -{NO_DIRECTION} * abs({total}) THEN {TURN} ELSE 0 END END"""
