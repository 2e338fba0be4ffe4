"""Tells a refusal of some readings from a target that refuses everything, as under a wrong URL.

A refusal counts only if the target then takes a later reading, and after that refuses again.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from .sender import InternalError, Item, Outcome, Sender

RETRIES = 2  # of a reading that was refused among others that were taken
# Each "s" is a try of the suspect readings, and each "-" is one of a later reading. The long order
# is uneven, so that a balancer that takes turns between a sound and a broken server cannot pass
# for a fault in a reading.
AFTER_NO_SUCCESS, AFTER_HTTP_500 = "-ss-", "-ss--s-sss--s-ss-s"


def before_any_refusal(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return list(takewhile(lambda each: not each.refusal, outcomes))


def confirmed(sender: Sender, outcomes: Sequence[Outcome], later: Iterable[Item]) -> list[Outcome]:
    """The first of the outcomes, up to a refusal that may be no fault of its readings. `later`
    gives some readings that follow them all."""
    if taken := [at for at, each in enumerate(outcomes) if not each.refusal]:
        settled = outcomes[: taken[-1] + 1]
        suspects = [item for each in settled if each.refusal for item in each.items]
        if not suspects or all(_refuses(sender, suspects) for _ in range(RETRIES)):
            return list(settled)
        return before_any_refusal(outcomes)
    suspects = [item for each in outcomes for item in each.items]
    is_alone = any(_fail_alone(sender, suspects, other, AFTER_NO_SUCCESS) for other in later)
    return list(outcomes) if is_alone else []


def fails_alone(sender: Sender, suspect: Item, later: Iterable[Item]) -> bool:
    """Whether the target keeps answering 500 to this reading, while it keeps taking another."""
    return any(_fail_alone(sender, [suspect], other, AFTER_HTTP_500) for other in later)


def _fail_alone(sender: Sender, suspects: Sequence[Item], other: Item, tries: str) -> bool:
    return all(
        _refuses(sender, suspects) if each == "s" else not _refuses(sender, [other])
        for each in tries
    )


def _refuses(sender: Sender, items: Sequence[Item]) -> bool:
    """Every one of them."""
    try:
        return all(outcome.refusal for outcome in sender.send(items))
    except InternalError:
        if len(items) > 1:
            raise
        return True
