"""A token bucket. One thread at a time may use it."""


class Bucket:
    def __init__(self, burst: float, per_second: float) -> None:
        self._burst = self._tokens = burst
        self._per_second = per_second
        self._filled: float | None = None

    @property
    def tokens(self) -> float:
        """As of the last `take`."""
        return self._tokens

    def take(self, now: float, amount: float = 1) -> bool:
        """`now` is from a monotonic clock. While one token is left, any amount may be taken."""
        if self._filled is not None:
            self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._per_second)
        self._filled = now
        if self._tokens < 1:
            return False
        self._tokens -= amount
        return True

    def give(self, amount: float) -> None:
        self._tokens = min(self._burst, self._tokens + amount)
