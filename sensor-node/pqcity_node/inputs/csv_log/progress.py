"""What the follower keeps with the place in each CSV file."""

from datetime import UTC, datetime
from hashlib import sha256

from msgspec import Struct, field, json, msgpack, structs

from pqcity_core.zones import zone_named

from ...readings.table.clock_offset import ClockOffset
from ...readings.table.reader import TableState
from ...readings.table.repeated_hour import HOUR
from ...readings.table.rule import TableRule
from ...readings.times import instants
from ..base.files.trail import Place

BAD_ROWS_KEPT = 32
RELEASED = "released"  # in place of the settings, for what the second release read
_READING_KEYS = (
    "time time_format zone decimal encoding columns device key value unit fields no_data"
)


class Span(Struct, array_like=True):
    """Of a file's times, as its clock shows them."""

    first: float  # the top row's
    earliest: float
    latest: float


class Tie(Struct, array_like=True):
    """Neighbouring rows of one subject and time, and the numbers that they have taken."""

    time: str = ""
    subject: str = ""
    below: int = 0  # all numbers under this
    others: set[int] = set()


class FormerZone(Struct, array_like=True):
    """Rows up to `until` were first read in this zone, and keep the identity that it gave them."""

    zone: str  # empty for none
    until: float


class Progress(Struct, array_like=True):
    settings: str = ""
    table: TableState = field(default_factory=TableState)
    # These outlast a file.
    zone_key: str | None = None  # the setting
    zone: str | None = None  # that rows were read in: empty for none, None if they name their own
    newest: float | None = None  # as the logger's clock shows it
    former_zones: list[FormerZone] = []
    offset: ClockOffset = field(default_factory=ClockOffset)
    # These are one file's.
    edges: list[float] = []  # its earliest and latest few times, if it is of a pattern
    span: Span | None = None
    size: int = 0  # once it has a whole row
    tie: Tie = field(default_factory=Tie)
    unfinished: tuple[str, str, int] | None = None  # time, subject and number of such a last line
    bad_count: int = 0
    bad_rows: list[int] = []  # checksums of the last few

    @classmethod
    def decode(cls, state: bytes) -> "Progress":
        return msgpack.decode(state, type=cls) if state else cls()

    def for_new_file(self, rule: TableRule) -> "Progress":
        """Also for the same file from its start, under settings that may have changed."""
        zones, table = self.former_zones, self.table.for_new_file()
        if rule.zone != self.zone_key and self.zone is not None and self.newest:
            zones = [*zones, FormerZone(self.zone, self.newest)]
            face = datetime.fromtimestamp(self.newest, UTC)
            table.order.newest = instants(face, zone_named(rule.zone or "UTC"))[0]
        offset = ClockOffset() if rule.zone else structs.replace(self.offset)
        return Progress(
            settings_of(rule),
            table,
            rule.zone,
            self.zone,
            self.newest,
            zones,
            offset,
            unfinished=None if self.size else self.unfinished,  # if that was the only row
        )

    def keep_released_ids(self, latest: float) -> None:
        """The second release noted its last row's time, and another row may be later. So all rows
        that are found at the upgrade get the ids that it gave, up to the end of their last hour."""
        if self.former_zones and not (first := self.former_zones[0]).zone:
            until = max(first.until, (latest // HOUR + 1) * HOUR)
            self.former_zones = [FormerZone("", until), *self.former_zones[1:]]


def settings_of(rule: TableRule) -> str:
    """Changes with any key that changes what is read."""
    values = [getattr(rule, key) for key in _READING_KEYS.split()]
    return sha256(json.encode(values)).hexdigest()[:8]


class _ReleasedRow(Struct):
    time: str = ""
    seconds: float = 0  # only if `zone` gave the time


class _ReleasedCursor(Struct):
    position: tuple[int, int, int]  # offset, checksum and line
    previous: _ReleasedRow = field(default_factory=_ReleasedRow)


def released_place(cursor: bytes, rule: TableRule) -> Place:
    """From the cursor of the second release.

    Unless `zone` was set, that read a time with no offset as UTC, whatever the file said. So the
    file's own zone corrects those rows, as a new `zone` does.
    """
    old, progress = json.decode(cursor, type=_ReleasedCursor), Progress(RELEASED)
    progress.table.may_be_one_station = True
    if old.previous.time:
        last = datetime.fromisoformat(old.previous.time)
        progress.zone = None if last.tzinfo else ""
        progress.newest = (last if last.tzinfo else last.replace(tzinfo=UTC)).timestamp()
        progress.table.order.newest = progress.newest
        if not last.tzinfo or not (old.previous.seconds or rule.zone):
            progress.former_zones = [FormerZone("", progress.newest)]
    offset, checksum, _ = old.position
    return Place(offset, checksum, state=msgpack.encode(progress))
