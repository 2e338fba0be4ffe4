"""How much a counter has risen, where it may have wrapped around or been reset.

A fall is judged by the counter's recent pace. One that is neither a wrap-around nor a restart from
zero, as when a meter is replaced, gives no increase. Whatever rests on a judgement is marked.
"""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

HISTORY = 20  # earlier totals that give the pace
PACE_MARGIN = 4  # times the fastest recent pace
USUAL_TOPS = sorted(
    [*(Decimal(2) ** n for n in (8, 12, 15, 16, 24, 31, 32, 64))]
    + [Decimal(10) ** n for n in range(3, 13)]
)
NEAR_TOP = Decimal("0.02")  # with no pace to go by, a wrap-around spans this share at most
RESET = "counter reset: the increase is at least this"
MAY_BE_RESET = "counter fell: taken for a wrap-around"
FELL = "counter fell, and did not start again from zero"


class Total(NamedTuple):
    time: float
    value: Decimal


class Increase(NamedTuple):
    amount: Decimal | None
    doubt: str = ""


def increase(earlier: Sequence[Total], new: Total, wraps_at: float | None) -> Increase:
    """`earlier` is in the order of time, and holds at least one."""
    last, most = earlier[-1], _most_likely(earlier, new.time)
    if new.value >= last.value:
        return Increase(new.value - _risen_from(earlier, new, wraps_at))
    if wraps_at:
        top, share = Decimal(repr(wraps_at)), Decimal("0.5")
    else:
        top, share = next((top for top in USUAL_TOPS if top > last.value), last.value), NEAR_TOP
    wrapped = top - last.value + new.value
    if top > last.value and most and wrapped <= most:
        return Increase(wrapped)
    if top > last.value and wrapped <= share * top and (wraps_at or not most):
        return Increase(wrapped, MAY_BE_RESET)
    if new.value >= 0 and (new.value <= most or new.value < last.value / 2):
        return Increase(new.value, RESET)
    return Increase(None, FELL)


def _risen_from(earlier: Sequence[Total], new: Total, wraps_at: float | None) -> Decimal:
    """A counter that dips, as to 0 while its device starts, has not risen by what it regains."""
    last = earlier[-1]
    for at in range(len(earlier) - 1, 0, -1):
        before, dip = earlier[at - 1], earlier[at]
        if dip.value < before.value:
            if not last.value < before.value <= new.value:
                break
            if increase(earlier[:at], dip, wraps_at).amount is None:
                return before.value
            if new.value - before.value < (new.value - last.value) / PACE_MARGIN and (
                new.value - last.value > _most_likely(earlier, new.time)
            ):
                return min(new.value, before.value + last.value)
            break
    return last.value


def _most_likely(earlier: Sequence[Total], time: float) -> Decimal:
    """The largest increase until `time` that the pace makes likely. Zero if it has not risen."""
    paces = [
        (b.value - a.value) / Decimal(b.time - a.time)
        for a, b in pairwise(earlier)
        if b.value > a.value and b.time > a.time
    ]
    return PACE_MARGIN * max(paces, default=Decimal(0)) * Decimal(time - earlier[-1].time)
