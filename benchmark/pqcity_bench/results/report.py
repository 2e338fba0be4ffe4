"""One Markdown page, with its CSV files and figures, from the runs of any number of devices."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from urllib.parse import quote

from pqcity_core.errors import PqcityError

from ..machine import Machine
from ..studies import payload
from ..studies.folder import FILES, Measurements, read
from ..studies.rows import Handshake, Pair, Payload, Primitive, Row, Scaling
from ..units import duration
from . import findings, recommend
from .tables import escape, gaps, markdown, table

NO_PLOTS = 'Plots need the `plots` extra: run `pip install ".[plots]"` in pqcity\'s folder.'
_TITLE = "# Benchmark results"
_SECTIONS: dict[type[Row], tuple[str, str]] = {
    Pair: (
        "Pairs, from node to server",
        "Medians for 100 observations. Bytes are the sealed frame's; packets are computed for "
        "MTU 1500 / 512 / 256. The CSV file has all eight steps, and every pair in every setting.",
    ),
    Payload: (
        "Large payloads",
        f"One encapsulation, then a streamed cipher. With {payload.ECIES} this is ECIES.",
    ),
    Handshake: ("TLS 1.3 handshakes", "Over loopback; the server sends one certificate."),
    Scaling: ("Scaling with cores", "Threads gain only where a back end releases Python's lock."),
}
_SHARED_HOST = """\
A virtual machine shares its host, and its speed can halve or double between one row and the next.
The intervals do not show that, so treat close times as a tie, in recommendations too."""
_RULES = f"""\
A ranking compares the study's families on PQClean's portable code, as the study did, or failing
that on their fastest back ends; it must hold on every device. A time is tested only on the study's
kind of hardware, where some back end must come within a factor of {findings.TIME_FACTOR} of it;
so must a ratio. Bytes must agree within {findings.BYTES_MARGIN:.0%}. Our times are medians."""
_SUBSTITUTES = f"""\
Substitutes:

- The Stuttgart study's Fukuoka payload is not available. Ours is 100 generated observations shaped
  like Toronto's bike-share feed.
- ML-KEM, ML-DSA and SLH-DSA count with Kyber, Dilithium and SPHINCS+, from which they were
  standardised, and stand in for them where those are not installed, and in TLS.
- ECIES is {payload.ECIES} with HKDF and the cipher shown. A block is {payload.BLOCK_BYTES} bytes, \
which is what one encapsulation conveys."""


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def check(out: Path) -> None:
    """The page is README.md, which in the wrong folder is somebody's work."""
    page = out / "README.md"
    if page.exists() and not page.read_bytes().startswith(_TITLE.encode()):
        raise PqcityError(f"{page} is not a benchmark report: name another folder with --out")


def write(data: Measurements, out: Path) -> Path:
    check(out)
    if others := {one.device for one in read(out, Machine)} - {*data.devices}:
        raise PqcityError(
            f"{out} holds measurements of {min(others)!r} that would be lost: "
            "merge that folder too, or name another with --out"
        )
    data.save(out)
    page, figures = out / "README.md", {}
    for name in re.findall(
        r"\(plots/([\w-]+\.png)\)", page.read_text("utf-8") if page.exists() else ""
    ):
        (out / "plots" / name).unlink(missing_ok=True)
    if can_plot():
        from .plots import draw

        figures = draw(data, out / "plots")
    page.write_text("\n\n".join(_page(data, figures, out)) + "\n", encoding="utf-8")
    return page


def _page(data: Measurements, figures: dict[str, str], out: Path) -> Iterator[str]:
    files = [name for kind, name in FILES.items() if data.all(kind)]
    files += sorted(path.name for path in out.glob("*.md") if path.name != "README.md")
    links = ", ".join(f"[{escape(name)}]({quote(name)})" for name in files)
    yield f"{_TITLE}\n\nWritten by `pqcity bench report`. All the figures: {links}."
    yield "## Devices\n\n" + _devices(data)
    if any(machine.virtual for machine in data.all(Machine)):
        yield _SHARED_HOST
    yield "## Published findings beside ours\n\n" + _RULES
    found = list(findings.findings(data))
    for study in dict.fromkeys(finding.study for finding in found):
        lines = [[*finding[1:]] for finding in found if finding.study == study]
        yield f"### {study}\n\n" + markdown([["Published", "Verdict", "Ours"], *lines])
    yield _SUBSTITUTES
    yield from _recommendations(data)
    for kind, (title, note) in _SECTIONS.items():
        rows = _brief(data.good(Pair)) if kind is Pair else data.good(kind)
        if rows:
            yield f"## {title}\n\n{note}\n\n{markdown(table(rows))}"
    kinds: list[type[Row]] = [Primitive, *_SECTIONS]
    missing = [
        f"- {escape(device)}, {kind.FILE}: {escape(line)}"
        for device in data.devices
        for kind in kinds
        for line in gaps([row for row in data.all(kind) if row.device == device])
    ]
    if missing:
        yield "## Not measured\n\n" + "\n".join(missing)
    yield "## Figures"
    yield from (f"![{escape(title)}](plots/{name})" for name, title in figures.items())
    if not can_plot():
        yield NO_PLOTS


def _devices(data: Measurements) -> str:
    def column(machine: Machine) -> dict[str, str]:
        metered = any(row.energy_uj for row in data.good(Primitive, machine.device))
        return {
            "": machine.device,
            "Date": machine.date,
            "Hardware": " ".join([machine.board, machine.cpu, "(virtual)" * machine.virtual]),
            "Cores": str(machine.cores),
            "Features": machine.features,
            "Governor": machine.governor or "not readable",
            "Throttling": machine.throttling or "not readable",
            "Energy": "measured" if metered else "no counter",
            "Load at the start": str(machine.load),
            "System": machine.system,
            "Versions": machine.versions,
        }

    columns = [column(machine) for machine in data.all(Machine)]
    return markdown([[name, *(one[name] for one in columns)] for name in columns[0]])


def _recommendations(data: Measurements) -> Iterator[str]:
    lines = [["Device", "Level", "Aim", "KEM", "Signature", "Node's time", "Bytes added"]]
    aims = {
        "fastest standard": recommend.Needs(),
        "smallest within 5 ms, with candidates": recommend.Needs(max_ms=5, candidates=True),
    }
    for device, level, aim in product(data.devices, (1, 3, 5), aims):
        with suppress(PqcityError):
            pair = recommend.best(data, device, device, aims[aim]._replace(level=level))
            names = pair.kem.algorithm.name, pair.signature.algorithm.name
            lines.append(
                [device, f"{level}", aim, *names, duration(pair.node_us), f"{pair.bytes:,}"]
            )
    if lines[1:]:
        yield "## Recommended pairs\n\nFrom `pqcity bench recommend`, at one message a minute."
        yield markdown(lines)


def _brief(pairs: list[Pair]) -> list[Pair]:
    """Each device's first pair in every setting, and its other pairs in the first setting."""
    first = {pair.device: pair.job for pair in reversed(pairs)}
    return [
        p for p in pairs if p.job[:2] == first[p.device][:2] or p.job[2:] == first[p.device][2:]
    ]
