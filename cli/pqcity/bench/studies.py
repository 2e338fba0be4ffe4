"""`pqcity bench`: the published studies, their report and a recommendation."""

from collections.abc import Callable, Sequence
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pqcity_core.errors import PqcityError

if TYPE_CHECKING:
    from pqcity_bench.studies.rows import Row
    from pqcity_bench.studies.run import Run

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_FOLDER = click.Path(file_okay=False, path_type=Path)
_USUAL_FOLDER = Path("bench-results")


class _Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 1_000_000, min_open=True)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if isnan(number := super().convert(value, param, ctx)):
            self.fail("it must be a number", param, ctx)
        return number


def _measuring(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--again", is_flag=True, help="Measure even what the folder already holds."),
        click.option("--device", help="A name for this machine.  [default: its board or CPU]"),
        click.option("--out", type=_FOLDER, default=_USUAL_FOLDER, help="The folder to fill."),
    ):
        command = option(command)
    return command


def _seconds(default: float, each: str) -> _Decorator:
    return click.option("--seconds", type=_Positive(), default=default, help=f"For each {each}.")


def _names(option: str, usual: str) -> _Decorator:
    text = f"Algorithms or families, with commas or repeated.  [default: {usual}]"
    return click.option(option, multiple=True, metavar="NAMES", help=text)


_runs = click.option("--runs", type=click.IntRange(1, 100_000), default=1000, help="At most.")
_largest = click.option("--largest", default="16GB", metavar="SIZE", help="The largest payload.")
_openssl = click.option("--openssl", default="openssl", help="An OpenSSL 3.5 program, or later.")
_node = click.option(
    "--dir",
    "node",
    type=_FOLDER,
    help="A node enrolled for benchmarks alone.  [default: a node and a server on this machine]",
)
_folders = click.argument("folders", nargs=-1, type=_FOLDER)


@click.command()
@_names("--algorithm", "all")
@_seconds(3, "algorithm and back end")
@_runs
@_measuring
def primitives(algorithm: Sequence[str], seconds: float, runs: int, **where: Any) -> None:
    """Time key generation and both operations, on every back end."""
    from pqcity_bench.studies import primitives, scaling
    from pqcity_bench.studies.clocks import Budget

    chosen, run = primitives.select(algorithm), _run(where)
    rows = primitives.measure(run, chosen, Budget(seconds, runs))
    _show(run, rows, scaling.measure(run, primitives.select(algorithm or scaling.USUAL), seconds))


@click.command()
@_node
@_names("--kem", "each in turn")
@_names("--signature", "each in turn")
@click.option("--transport", type=click.Choice(["mqtt", "http"]), help="[default: both]")
@click.option("--compression/--no-compression", default=None, help="[default: both]")
@_seconds(1, "pair and setting")
@_runs
@_measuring
def pairs(
    node: Path | None,
    kem: Sequence[str],
    signature: Sequence[str],
    transport: str | None,
    compression: bool | None,
    seconds: float,
    runs: int,
    **where: Any,
) -> None:
    """Send 100 observations to a server, under many pairs."""
    from pqcity_bench.studies import pairs
    from pqcity_bench.studies.clocks import Budget

    chosen, run = pairs.select(kem, signature), _run(where)
    _show(run, pairs.measure(run, node, chosen, Budget(seconds, runs), transport, compression))


@click.command()
@_names("--kem", "ML-KEM-768, and X25519 for ECIES")
@click.option("--cipher", default="AES-256-GCM", help="The cipher to stream.")
@_largest
@_seconds(120, "size; what would take longer is passed over")
@_measuring
def payload(kem: Sequence[str], cipher: str, largest: str, seconds: float, **where: Any) -> None:
    """Encrypt large payloads with one encapsulation, against ECIES."""
    from pqcity_bench import units
    from pqcity_bench.studies import payload, primitives

    kems, run = primitives.select(kem or payload.USUAL, "kem"), _run(where)
    _show(run, payload.measure(run, kems, cipher, units.parse_size(largest), seconds))


@click.command()
@_openssl
@_seconds(3, "kind of handshake")
@_runs
@_measuring
def tls(openssl: str, seconds: float, runs: int, **where: Any) -> None:
    """Time classical, hybrid and post-quantum TLS 1.3 handshakes."""
    from pqcity_bench.studies import tls
    from pqcity_bench.studies.clocks import Budget

    tls.version(openssl)
    run = _run(where)
    _show(run, tls.measure(run, openssl, Budget(seconds, runs)))


@click.command()
@_names("--kem", "one of each family")
@_seconds(3, "t-test")
@_measuring
def leakage(kem: Sequence[str], seconds: float, **where: Any) -> None:
    """Test decapsulation and comparisons for timing leaks."""
    from pqcity_bench.studies import leakage, primitives

    kems, run = primitives.select(kem or leakage.USUAL, "kem"), _run(where)
    _show(run, leakage.measure(run, kems, seconds))
    click.echo(f"\n{leakage.LIMITS}")


@click.command()
@_seconds(3, "algorithm and back end")
@_measuring
def pi(seconds: float, **where: Any) -> None:
    """Time the main algorithms on a small device.

    It needs no server, and `report` merges its folder."""
    from pqcity_bench.studies import everything, primitives
    from pqcity_bench.studies.clocks import Budget

    run = _run(where)
    _show(run, primitives.measure(run, primitives.select(everything.FOR_A_PI), Budget(seconds)))


@click.command("all")
@_node
@_names("--algorithm", "all")
@_seconds(3, "algorithm and back end; the other budgets follow from it")
@_largest
@_openssl
@_measuring
def everything(
    node: Path | None,
    algorithm: Sequence[str],
    seconds: float,
    largest: str,
    openssl: str,
    **where: Any,
) -> None:
    """Run every study, then write the report.

    The studies are primitives, pairs, payload, tls and leakage."""
    from pqcity_bench import units
    from pqcity_bench.results import report
    from pqcity_bench.studies import everything

    size, run = units.parse_size(largest), _run(where)
    report.check(run.out)
    everything.measure(run, node, algorithm, seconds, size, openssl)
    _report([run.out], run.out)
    _show(run)


@click.command()
@_folders
@click.option("--out", type=_FOLDER, help="Where to write.  [default: the one folder given]")
def report(folders: Sequence[Path], out: Path | None) -> None:
    """Merge the runs in FOLDERS into CSV files, plots and a summary."""
    folders = folders or [_USUAL_FOLDER]
    if out is None and len(folders) > 1:
        raise PqcityError("name a folder for the merged report with --out")
    _report(folders, out or folders[0])


@click.command()
@_folders
@click.option("--level", type=click.IntRange(1, 5), default=3, help="The least NIST category.")
@click.option("--max-bytes", type=click.IntRange(1), help="That the pair may add to a message.")
@click.option("--max-ms", type=_Positive(), help="For the node to encapsulate and sign.")
@click.option("--per-minute", type=_Positive(), default=1, help="Messages that the node sends.")
@click.option("--candidates", is_flag=True, help="Also consider what is not yet a standard.")
@click.option("--native/--no-native", default=True, help="Both sides have the compiled core.")
@click.option("--device", help="Which measured device is the node.")
@click.option("--server-device", help="Which is the server.  [default: the same]")
def recommend(
    folders: Sequence[Path], device: str | None, server_device: str | None, **needs: Any
) -> None:
    """Choose a pair from the runs in FOLDERS.

    It prints lines for node.toml."""
    from pqcity_bench.results import recommend
    from pqcity_bench.studies import folder

    data = folder.load(folders or [_USUAL_FOLDER])
    click.echo(recommend.recommend(data, device, server_device, recommend.Needs(**needs)))


def _run(where: dict[str, Any]) -> "Run":
    from pqcity_bench.studies.run import Run

    return Run(**where)


def _show(run: "Run", *results: Sequence["Row"]) -> None:
    from pqcity_bench.results import tables

    if text := "\n\n".join(tables.aligned(t) for t in map(tables.table, results) if t):
        click.echo(text)
    gaps = [gap for rows in results for gap in tables.gaps(rows)]
    if gaps and not text:
        raise PqcityError(f"nothing was measured. {gaps[0]}")
    for gap in gaps:
        click.echo(gap, err=True)
    if run.failures:
        raise PqcityError(
            f"{len(run.failures)} failed, and the rest is saved; run the command again to retry. "
            f"The first was {run.failures[0]}"
        )


def _report(folders: Sequence[Path], out: Path) -> None:
    from pqcity_bench.results import report
    from pqcity_bench.studies import folder

    click.echo(report.write(folder.load(folders), out))
    if not report.can_plot():
        click.echo(report.NO_PLOTS, err=True)


COMMANDS = [primitives, pairs, payload, tls, leakage, pi, everything, report, recommend]
