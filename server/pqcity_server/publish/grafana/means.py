"""The kinds of mean of `store/sums.py`, as aggregates. Each takes the name of a kind's column."""

from pqcity_core.overlay import LARGEST, TURN

from ...store.sums import LOUDEST, NO_DIRECTION, WEIGHTED
from .sql import COUNT, RESULTANT


def is_counted(kind: str, value: str) -> str:
    return f"abs({value}) < CASE {kind} WHEN 'energy' THEN {LOUDEST} ELSE {LARGEST} END"


def weight(statistic: str) -> str:
    """Of `reading_text r`."""
    count = f"coalesce({COUNT}, 1)"
    return f"""CASE WHEN {statistic} IS NULL THEN 1 WHEN {statistic} IN {WEIGHTED} THEN {count}
        WHEN {count} = 0 THEN 0 ELSE 1 END"""


def resultant(kind: str, statistic: str) -> str:
    """Of `reading_text r`: the length of the mean of its window's directions."""
    return f"""CASE WHEN {kind} = 'vector' AND {statistic} IS NOT NULL
        THEN coalesce({RESULTANT}, 1) ELSE 1 END"""


def of_values(kind: str, value: str, weight: str = "1", length: str = "1") -> str:
    """`length` is that of a direction's vector."""
    radians = f"radians(CASE WHEN abs({value}) > {1 / LARGEST} THEN {value} ELSE 0 END)"
    total = f"""sum({weight} * CASE {kind} WHEN 'arithmetic' THEN {value}
        WHEN 'energy' THEN exp({value} * ln(10) / 10) ELSE {length} * cos({radians}) END)"""
    across = f"sum({weight} * CASE {kind} WHEN 'vector' THEN {length} * sin({radians}) END)"
    return of_totals(kind, total, across, f"sum({weight})")


def of_totals(kind: str, total: str, across: str, weight: str) -> str:
    return f"""CASE WHEN {weight} = 0 THEN NULL
        WHEN {kind} = 'arithmetic' THEN {total} / {weight}
        WHEN {kind} = 'energy' THEN 10 * ln({total} / {weight}) / ln(10)
        WHEN abs({total}) + abs({across}) > {NO_DIRECTION} * {weight}
        THEN degrees(atan2({across}, {total}))
            + CASE WHEN {across} < -{NO_DIRECTION} * abs({total}) THEN {TURN} ELSE 0 END END"""
