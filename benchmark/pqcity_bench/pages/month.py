"""Times `server report` on a December at a reading a minute, in which every series has limits.

The other months have only their hourly roll-ups, as after retention, since the counts of
exceedances reach back to January.
"""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from pqcity_server import config
from pqcity_server.control import registry
from pqcity_server.store import open_store, sqlite_path

from .. import machine
from . import exports, large_city

MONTH, END = 31 * 86400, datetime(2025, 1, 1, tzinfo=UTC).timestamp()
# The invented values rise from 0 to 30 every five hours, so that a fifth of the hours pass.
_HIGH = {"1h": 24, "8h": 17, "day": 15, "year": 15}
_PAIRS = ("1h", "year"), ("day", "year"), ("1h", "8h")  # as laws have for NO₂, PM10 and ozone
_LIMITS = "".join(
    f'[[limit]]\nproperty = "{measure}"\nmean = "{mean}"\nhigh = {_HIGH[mean]}\n'
    for (measure, _), pair in zip(large_city.MEASURES, _PAIRS, strict=True)
    for mean in pair
)
_EARLIER = """INSERT OR IGNORE INTO hourly
        (hour, series_id, readings, numbers, total, low, high, last_time)
    SELECT hour - ?1, series_id, readings, numbers, total, low, high, last_time - ?1
    FROM hourly WHERE hour >= ?2"""


def measure(series: int, within: Path) -> str:
    """The figures, in Markdown. The store is made in a temporary folder `within`, and deleted."""
    hardware, nodes = machine.describe(), -(-series // len(large_city.MEASURES))
    with TemporaryDirectory(prefix="pqcity-month-", dir=within) as root:
        registry.init(folder := Path(root, "server"), config.ServerConfig())
        with (folder / config.FILE).open("a", encoding="utf-8") as file:
            file.write(_LIMITS)
        readings = nodes * len(large_city.MEASURES) * MONTH // 60 * 10 // 9
        large_city.fill(sqlite_path(folder), nodes + 1, readings, END - 1, period=60)
        with open_store(folder) as db, db.transaction():
            for months in range(1, 12):
                db.change(_EARLIER, months * MONTH, END - MONTH)
            counts = [db.value(f"SELECT count(*) FROM {of}") for of in ("series_info", "reading")]
        rows = [
            exports.timed(name, folder, Path(root, f"report.{suffix}"), "report", "--month=2024-12")
            for name, suffix in (("Workbook", "xlsx"), ("Page", "html"))
        ]
    return "\n".join(
        [
            exports.HEADING.format("Report"),
            *rows,
            "",
            "{:,} series with two limits each, and {:,} readings. ".format(*counts)
            + f"{hardware.cpu}, {hardware.cores} cores, load {hardware.load} at the start.",
        ]
    )
