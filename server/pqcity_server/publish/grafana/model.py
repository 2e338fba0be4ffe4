"""What a definition may say. `generate` turns it into Grafana's JSON."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple


class Panel(NamedTuple):
    """`lines` and `bars` take the columns time, line and value. The others take any table."""

    kind: Literal["lines", "bars", "numbers", "stacks", "table", "map"]
    title: str
    description: str
    sql: str
    width: int = 12  # of 24
    height: int = 9
    unit: str = "none"
    units: Mapping[str, str] = {}  # of single columns
    alarms: Sequence[str] = ()  # columns that turn red above zero
    interval: str = "1m"  # the narrowest bucket


class Variable(NamedTuple):
    """The query gives `__text` and `__value`. Choosing All gives the empty string."""

    name: str
    label: str
    sql: str
    many: bool = True


class Dashboard(NamedTuple):
    title: str
    panels: Sequence[Panel]
    variables: Sequence[Variable] = ()


class Alert(NamedTuple):
    """The query gives the `labels` and then a number, above zero, for each thing that is wrong."""

    name: str
    title: str
    summary: str
    labels: Sequence[str]
    sql: str
