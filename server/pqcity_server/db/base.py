"""What the store asks of a database.

SQL is written once, in what SQLite and PostgreSQL share, with `?` for parameters and with
`least(` and `greatest(`. Wrap those two in `coalesce` where an argument may be NULL.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import resources
from itertools import chain
from typing import Any, Self

from pqcity_core.errors import PqcityError

Row = tuple[Any, ...]
ROWS_A_STATEMENT = 200


class Unavailable(PqcityError):
    """The database is locked, full or out of reach. The same call may work later."""


def marks(values: Sequence[object]) -> str:
    return f"({','.join('?' * len(values))})"


def migrations(**dialect: str) -> list[str]:
    """The numbered scripts, with the few words that differ between databases filled in."""
    scripts = sorted((resources.files(__package__) / "migrations").iterdir(), key=str)
    return [script.read_text().format(**dialect) for script in scripts]


class Database(ABC):
    for_update = ""  # after a SELECT, locks its rows until the transaction ends

    @abstractmethod
    def run(self, sql: str, values: Sequence[object]) -> tuple[list[Row], int]:
        """The rows that came back, and how many changed."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """On disk when the block ends without an exception."""

    @abstractmethod
    def close(self) -> None: ...

    def tidy(self) -> None:  # noqa: B027
        """Housekeeping between transactions."""

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self.run(sql, values)[0]

    def row(self, sql: str, *values: object) -> Row | None:
        return next(iter(self.run(sql, values)[0]), None)

    def value(self, sql: str, *values: object) -> Any:
        row = self.row(sql, *values)
        return row and row[0]

    def change(self, sql: str, *values: object) -> int:
        return self.run(sql, values)[1]

    def insert(self, into: str, rows: Sequence[Row], then: str = "") -> tuple[list[Row], int]:
        """Many rows to a statement, which saves round trips and hand-overs of the GIL."""
        returned, changed = [], 0
        for start in range(0, len(rows), ROWS_A_STATEMENT):
            chunk = rows[start : start + ROWS_A_STATEMENT]
            sql = f"INSERT INTO {into} VALUES {','.join([marks(chunk[0])] * len(chunk))} {then}"
            some, count = self.run(sql, list(chain.from_iterable(chunk)))
            returned += some
            changed += count
        return returned, changed

    def setting(self, name: str) -> str | None:
        value: str | None = self.value("SELECT value FROM setting WHERE name = ?", name)
        return value

    def set(self, name: str, value: str) -> None:
        update = "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self.insert("setting", [(name, value)], update)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
