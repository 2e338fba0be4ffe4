"""Rows as tables, for the terminal and for the report's page."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..studies.rows import Handshake, Leak, Pair, Payload, Primitive, Row, Scaling
from ..units import duration, size

Table = list[list[str]]
"""The first line is the heading."""


def _time(column: str) -> Callable[[Any], str]:
    return lambda row: duration(getattr(row, f"{column}_us"))


def _nanoseconds(value: float) -> str:
    return f"{value:.3g} ns" if value < 999.5 else duration(value / 1000)


def _interval(row: Primitive | Handshake) -> str:
    return f"{duration(row.ci_low_us)} to {duration(row.ci_high_us)}" if row.rounds > 1 else ""


_COLUMNS: dict[type[Row], dict[str, Callable[[Any], object]]] = {
    Primitive: {
        "Algorithm": lambda row: row.algorithm,
        "Back end": lambda row: row.backend,
        "Operation": lambda row: row.operation,
        "Runs": lambda row: row.runs,
        "Rounds": lambda row: row.rounds,
        "Mean": _time("mean"),
        "95% interval": _interval,
        "Median": _time("median"),
        "p95": _time("p95"),
    },
    Scaling: {
        "Algorithm": lambda row: row.algorithm,
        "Back end": lambda row: row.backend,
        "Workers": lambda row: row.workers,
        "As": lambda row: row.using,
        "Both operations, a second": lambda row: round(row.per_second),
        "Speed-up": lambda row: f"{row.speedup:.2f}",
    },
    Pair: {
        "KEM": lambda row: row.kem,
        "Signature": lambda row: row.signature,
        "Back ends": lambda row: f"{row.kem_backend}, {row.signature_backend}",
        "Server": lambda row: row.server,
        "Over": lambda row: row.transport,
        "Compressed": lambda row: "yes" if row.compression else "no",
        "Runs": lambda row: row.runs,
        "Encapsulate": _time("encapsulate"),
        "Sign": _time("sign"),
        "Verify": _time("verify"),
        "Decapsulate": _time("decapsulate"),
        "Round trip": _time("round_trip"),
        "Bytes": lambda row: row.frame_bytes,
        "Packets": lambda row: f"{row.packets_1500} / {row.packets_512} / {row.packets_256}",
    },
    Payload: {
        "KEM": lambda row: row.kem,
        "Cipher": lambda row: row.cipher,
        "Size": lambda row: size(row.size_bytes),
        "Back ends": lambda row: ", ".join(filter(None, (row.kem_backend, row.cipher_backend))),
        "Runs": lambda row: row.runs,
        "Encrypt": _time("encrypt"),
        "Decrypt": _time("decrypt"),
        "Peak memory": lambda row: size(row.peak_kb and row.peak_kb * 1024),
        "A KEM for each block (extrapolated)": _time("each_block_extrapolated"),
    },
    Handshake: {
        "Kind": lambda row: row.kind,
        "Group": lambda row: row.group,
        "Signature": lambda row: row.signature,
        "Runs": lambda row: row.runs,
        "Mean": _time("mean"),
        "95% interval": _interval,
        "Client bytes": lambda row: row.client_bytes,
        "Server bytes": lambda row: row.server_bytes,
    },
    Leak: {
        "Subject": lambda row: row.subject,
        "Back end": lambda row: row.backend,
        "Inputs": lambda row: row.classes,
        "Runs": lambda row: row.runs,
        "t, twice": lambda row: f"{row.first_t:.1f}, {row.second_t:.1f}",
        "Result": lambda row: (
            f"FLAGGED: {_nanoseconds(abs(row.difference_ns))}"
            if row.flagged
            else f"none over {_nanoseconds(row.detectable_ns)}"
        ),
    },
}


def table(rows: Sequence[Row]) -> Table:
    """Of rows of one kind. Those without figures are left out."""
    rows = [row for row in rows if not row.problem]
    if not rows:
        return []
    columns = _COLUMNS[type(rows[0])]
    if len({row.device for row in rows}) > 1:
        columns = {"Device": lambda row: row.device, **columns}
    cells = ([column(row) for column in columns.values()] for row in rows)
    return [
        list(columns),
        *([f"{c:,}" if isinstance(c, int) else str(c) for c in r] for r in cells),
    ]


def gaps(rows: Sequence[Row]) -> list[str]:
    """What was not measured: one line for each reason."""
    reasons: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.problem:
            reasons.setdefault(row.problem, {})[row.title] = None
    return [
        f"{', '.join([*names][:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {reason}"
        for reason, names in reasons.items()
    ]


def aligned(lines: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown(lines: Table) -> str:
    """A line of one cell is a subheading."""
    heading, *body = ([escape(cell) for cell in line] for line in lines)
    body = [line if line[1:] else [f"**{line[0]}**"] for line in body]
    return "\n".join(f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *body))


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))
