"""Reads a source once, for `try` and `doctor`. Nothing is kept or sent.

Where the folder is an installed service's, root runs this module as that service.
"""

import logging
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json, to_builtins

from pqcity_core.disk import config
from pqcity_core.errors import PqcityError

from ..inputs.base import sampling, tally
from ..inputs.base.files.visit import CANNOT_READ, Format
from ..inputs.base.handover import CHUNK_READINGS
from ..inputs.base.source import CheckedSource, ResumingSource
from ..inputs.preview import Preview
from ..inputs.types import TYPES, Input, find_sources, parse_sources
from ..outbox.file import cursors_under
from ..readings import clock
from ..readings.mapping import map_message
from ..readings.reading import to_items
from ..readings.redaction import redact
from ..readings.role import command, set_role
from ..readings.rule import MappingRule
from ..settings.config import FILE, load
from ..settings.merge import as_saved
from . import install, sandbox
from .redacted_logs import redact_logs

Keys = Mapping[str, Any]  # as in a section of TOML


class Result(Struct):
    worked: bool
    notes: list[str]  # on what went wrong, or from a check on what the source holds
    table: list[str] = []  # the readings, for people
    rows: list[str] = []  # the same, each in JSON
    was_in_reach: bool = False  # so a failure is not for lack of access


class _Request(Struct):
    folder: str
    source: Input
    limit: int | None  # of readings; None for a check
    role: str = "node"


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(redact(record.getMessage()))


def saved_sources(folder: Path) -> list[Input]:
    """The node's own, and the server's."""
    return as_saved(folder, load(folder)).config.source


def check(role: str, folder: Path, source: Input) -> Result:
    """Its notes say what the source holds, or what is wrong."""
    return _as_service(role, _Request(str(folder.absolute()), source, None))


def read(role: str, folder: Path, word: str | None, keys: Keys, limit: int) -> Iterator[Result]:
    """`word` chooses among the saved sources, or else is a type, a URL or a file. The service knows
    nothing of those, so they are read as the caller."""
    saved = _saved(folder, word)
    for section in to_builtins(saved) or [_section_for(folder, word)]:
        (source,) = parse_sources([{**section, **keys}])
        request = _Request(str(folder.absolute()), source, limit)
        yield _as_service(role, request) if saved else _here(request)


def rule_of(folder: Path, word: str) -> MappingRule:
    source, *_ = _saved(folder, word) or parse_sources([_section_for(folder, word)])
    if not isinstance(source, MappingRule):
        raise PqcityError(f"{word} takes no messages; only `serial` and `command` sources do.")
    return source


def map_one(rule: MappingRule, keys: Keys, message: bytes, topic: str, limit: int) -> Result:
    rule, preview = config.convert({**to_builtins(rule), **keys}, type(rule)), _preview(limit)
    readings, cases = map_message(rule, message, clock.now(), topic)
    preview.capture("message", to_items(readings, rule))
    tally.count_unusable(preview, "message", cases)
    return _result(preview)


def _saved(folder: Path, word: str | None) -> list[Input]:
    return find_sources(saved_sources(folder), word) if word else saved_sources(folder)


def _section_for(folder: Path, word: str | None) -> Keys:
    if word in TYPES:
        return {"type": word}
    if word and "://" in word:
        return {"url": word}
    if word and ((path := Path(word).absolute()).exists() or "*" in word):
        is_json = not {".json", ".jsonl", ".ndjson"}.isdisjoint(map(str.lower, path.suffixes))
        return {"url": str(path)} if is_json else {"type": "csv", "path": str(path)}
    missing = f"no source or file called {word!r}" if word else "no [[source]]"
    raise PqcityError(
        f"{folder / FILE} has {missing}. See `{command('sensors')}`, or give --message."
    )


def _as_service(role: str, request: _Request) -> Result:
    folder = Path(request.folder)
    if not sandbox.is_available(role, folder):
        return _here(request)
    request.role = role
    try:
        result = json.decode(sandbox.run(role, folder, __name__, json.encode(request)), type=Result)
        result.rows = [json.format(row, indent=-1) for row in result.rows]  # for root's terminal
    except (PqcityError, DecodeError) as error:
        return Result(False, [str(error)])
    if not (result.worked or result.was_in_reach):
        result.notes.append(
            install.not_granted(role, folder, [request.source])
            or f"It was read as the user pqcity-{role}, who needs files that all may read, and a "
            "command's devices under `devices`."
        )
    return result


def _here(request: _Request) -> Result:
    source = request.source.open(Path(request.folder))
    if request.limit is None:
        result = _check(source, Path(request.folder))
    else:
        (preview := _preview(request.limit)).read(source)
        result = _result(preview)
    if isinstance(source, Format):
        result.was_in_reach = not any(note.startswith(CANNOT_READ) for note in result.notes)
    return result


def _check(source: CheckedSource, folder: Path) -> Result:
    try:
        if not isinstance(source, ResumingSource):
            return Result(True, [redact(source.check())])
        preview = Preview(CHUNK_READINGS, _cursors(folder))
        return Result(True, [redact(source.check_from(preview, preview.stop))])
    except (PqcityError, OSError) as error:
        return Result(False, [redact(str(error))])


def _cursors(folder: Path) -> dict[str, bytes]:
    try:
        return cursors_under(folder, "")
    except sqlite3.DatabaseError:  # the check of the outbox names it
        return {}


def _preview(limit: int) -> Preview:
    redact_logs()
    tally.log.disabled = sampling.log.disabled = True  # the notes say the same
    return Preview(limit)


def _result(preview: Preview) -> Result:
    rows, tallies = [json.encode(row).decode() for row in preview.rows()], preview.tallies()
    notes = [f"No reading from {one.count:,}; the latest: {one.latest()}" for one in tallies]
    errors = preview.errors.values()
    notes += [redact(error) for error in errors if not any(one.reason in error for one in tallies)]
    notes += preview.remarks()
    if preview.stop.is_set():
        notes.append("There are more; raise --limit to see them.")
    if not (rows or notes):
        notes.append("No readings.")
    return Result(bool(rows) and not preview.failed, notes, preview.table(), rows)


def _answer() -> None:
    """The service's side of `_as_service`."""
    request, warnings = json.decode(sys.stdin.buffer.read(), type=_Request), _Warnings()
    logging.getLogger().addHandler(warnings)
    set_role(request.role)
    result = _here(request)
    if request.limit is not None:
        result.notes += warnings.lines
    sys.stdout.buffer.write(json.encode(result))


if __name__ == "__main__":
    _answer()
