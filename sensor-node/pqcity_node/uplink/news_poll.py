"""Over HTTP and CoAP a node hears only in answers. After a start or a trial somebody is likely to
be at work, so a quiet node asks for news: soon at first, then ever more seldom, 18 times in all."""

FIRST_SECONDS, LONGEST_SECONDS = 2, 900
SHARE = 0.5  # of the time since it began, which is the longest that news then waits


class NewsPoll:
    def __init__(self) -> None:
        self._began: float | None = None
        self._asked = 0.0

    def begin_again(self) -> None:
        self._began = None

    def is_due(self, now: float, answered: float) -> bool:
        """`answered` is when the server last spoke, which does as well as asking."""
        if self._began is None:
            self._began = self._asked = now
        last = max(self._asked, answered)
        wait = max(FIRST_SECONDS, SHARE * (last - self._began))
        if is_due := wait < LONGEST_SECONDS and now >= last + wait:
            self._asked = now
        return is_due
