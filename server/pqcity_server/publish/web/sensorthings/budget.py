"""How long one request may take."""

import time
from threading import Semaphore

from werkzeug.exceptions import BadRequest, ServiceUnavailable

SEARCH_SECONDS = 30
QUICK_SECONDS = 1  # past this, a request from the public is a slow one
SLOW_AT_ONCE = 2


class Budget:
    """Requests from the public share `slow_places`, so that slow ones cannot take every thread."""

    def __init__(self, slow_places: Semaphore | None) -> None:
        self._began, self._slow_places, self._is_slow = time.monotonic(), slow_places, False

    def spent(self) -> float:
        return time.monotonic() - self._began

    def check(self) -> None:
        """Call it between short steps of work."""
        if (spent := self.spent()) > SEARCH_SECONDS:
            raise BadRequest("This query searches too much. Narrow it by phenomenonTime.")
        if spent > QUICK_SECONDS and self._slow_places and not self._is_slow:
            self._is_slow = self._slow_places.acquire(blocking=False)
            if not self._is_slow:
                raise ServiceUnavailable(
                    "Other slow queries are running. Narrow this one, or try again later.",
                    retry_after=SEARCH_SECONDS,
                )

    def close(self) -> None:
        if self._slow_places and self._is_slow:
            self._slow_places.release()
