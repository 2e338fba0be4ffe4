"""A folder of measurements: one CSV file for each benchmark, and a `device` in every row.

A run and a merged report have the same form, so either can be resumed, merged or asked for advice.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, ValidationError, convert, structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from ..machine import Machine
from .rows import Count, Handshake, Leak, Pair, Payload, Primitive, Scaling, Step

T = TypeVar("T", bound=Struct)

FILES: dict[type[Struct], str] = {Machine: "machines.csv"} | {
    kind: f"{kind.FILE}.csv"
    for kind in (Primitive, Scaling, Pair, Step, Payload, Handshake, Leak, Count)
}
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run, or unquote, these


@dataclass
class Measurements:
    _rows: dict[type[Struct], list[Any]] = field(default_factory=lambda: {k: [] for k in FILES})

    def all(self, kind: type[T]) -> list[T]:
        return self._rows[kind]

    def good(self, kind: type[T], device: str | None = None) -> list[T]:
        """The rows that hold figures."""
        return [r for r in self._rows[kind] if not r.problem and device in (None, r.device)]

    @property
    def devices(self) -> list[str]:
        return [machine.device for machine in self.all(Machine)]

    def add_counts(self, counts: Iterable[Count]) -> None:
        """Counts do not depend on who made them, so the first of each is enough."""
        held = {(row.device, row.job) for row in self.all(Count)}
        self.all(Count).extend(row for row in counts if (row.device, row.job) not in held)

    def save(self, folder: Path) -> None:
        for kind, rows in self._rows.items():
            if rows:
                write(folder, kind, rows)


def load(folders: Iterable[Path]) -> Measurements:
    """Merges folders. Different runs that gave their devices one name are told apart by number."""
    merged = Measurements()
    for folder in folders:
        machines = read(folder, Machine)
        if not machines:
            raise PqcityError(
                f"{folder} holds no measurements: make some with `pqcity bench all --out {folder}`"
            )
        merged.add_counts(read(folder, Count))
        for machine in machines:
            if machine in merged.all(Machine):
                continue
            name, copies = machine.device, 1
            while name in merged.devices:
                copies += 1
                name = f"{machine.device} ({copies})"
            for kind in FILES.keys() - {Count}:
                rows: list[Any] = read(folder, kind)
                merged.all(kind).extend(
                    structs.replace(row, device=name)
                    for row in rows
                    if row.device == machine.device
                )
    return merged


def check(folder: Path) -> None:
    """Refuses a folder in which somebody else's file has the name of one of ours."""
    for kind, name in FILES.items():
        if (path := folder / name).is_symlink() or (path.exists() and not _is_table(path, kind)):
            raise PqcityError(
                f"{path} is not a table that a benchmark wrote, or has columns of your own: "
                "name another folder with --out"
            )


def _is_table(path: Path, kind: type[Struct]) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = set(file.readline(10_000).strip().replace('"', "").split(",")) - {""}
    required = {"device", *(field.name for field in structs.fields(kind) if field.required)}
    return required <= columns <= {*kind.__struct_fields__}


def read(folder: Path, kind: type[T]) -> list[T]:
    path = folder / FILES[kind]
    if not path.is_file():
        return []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [
                convert(
                    {k: v.removeprefix("'") for k, v in r.items() if k and v}, kind, strict=False
                )
                for r in csv.DictReader(file)
                if any(r.values())
            ]
    except (ValidationError, UnicodeDecodeError, csv.Error) as error:
        raise PqcityError(
            f"{path} is not a table of measurements ({error}): "
            "save it as UTF-8 with commas, or delete it and measure again"
        ) from error


def write(folder: Path, kind: type[T], rows: Sequence[T]) -> None:
    """Replaces the file in one step, so that an interrupted run leaves it whole."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    columns = sorted(kind.__struct_fields__, key=lambda column: column == "problem")
    table.writerow(columns)
    table.writerows([_cell(getattr(row, column)) for column in columns] for row in rows)
    files.write(folder / FILES[kind], text.getvalue().encode(), 0o644)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 2 if value < 1000 else None)
    if isinstance(value, str) and value.startswith(_FORMULA):
        return "'" + value
    return value
