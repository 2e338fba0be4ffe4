"""How a table writes numbers and dates, as far as its rows tell."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from ..numbers import decimal_mark
from ..times import DAY_FIRST, MONTH_FIRST, SHORT_YEAR_FIRST
from ..unusable import Ambiguous
from .header import Header
from .lines import Row
from .rule import TableRule
from .titles import date_order_in

MARKED_ROWS = 200  # the commoner decimal mark in these wins
_SHORT_START = re.compile(r"(\d\d?)[-/. ](\d\d?)[-/. ](\d{1,4})")


class Style(Struct, array_like=True):
    """None for what no row has told yet."""

    decimal: str | None = None
    date_order: str | None = None


def study(rows: Iterable[Row], header: Header, rule: TableRule, known: Style) -> Style:
    """What `rows` tell wins over what is `known` from before them."""
    marks, dates = Counter[str](), Counter[tuple[int, ...]]()
    order = date_order_in(header.time_text())
    for number, row in enumerate(rows):
        if number < MARKED_ROWS or not marks:
            cells = (cell for n, cell in enumerate(row.cells) if n not in header.time_columns)
            marks.update(filter(None, map(decimal_mark, filter(_may_have_mark, cells))))
        if date := _SHORT_START.match(" ".join(header.time_cells(row.cells))):
            dates[tuple(map(int, date.groups()))] += 1
    if dates and not rule.time_format:
        order = _date_order(set(dates), order or known.date_order)
        days = {first for first, _, _ in dates}
        if not order and len(days) == 1 < len(dates) < dates.total() / 2:
            raise Ambiguous(  # with dots, the day would be taken to come first
                "its dates may have the day or the month first. Set time_format, such as "
                '"%m/%d/%Y %H:%M"'
            )
    return Style(marks.most_common(1)[0][0] if marks else known.decimal, order or known.date_order)


def _may_have_mark(cell: str) -> bool:
    return not cell.isdigit()


def _date_order(dates: set[tuple[int, ...]], known: str | None) -> str | None:
    """For dates whose first number has at most two digits."""
    first, second, third = (set(numbers) for numbers in zip(*dates, strict=True))
    if min(first) >= 20 and max(second) <= 12 and max(third) <= 31:  # such as 26/03/01
        if known in (DAY_FIRST, SHORT_YEAR_FIRST):
            return known
        if len(first) == len(third):
            raise Ambiguous(
                "its dates may have the day or the year first. Set time_format, such as "
                '"%d/%m/%y %H:%M"'
            )
        return DAY_FIRST if len(first) > len(third) else SHORT_YEAR_FIRST
    if max(first) > 12 or max(second) > 12:
        return DAY_FIRST if max(first) > 12 else MONTH_FIRST
    return known
