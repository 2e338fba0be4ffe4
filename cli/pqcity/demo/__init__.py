"""`pqcity demo`."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import click

from ..options import bypass_proxy_on_loopback, on_signal


@click.command()
@click.option(
    "--dir",
    "folder",
    envvar="PQCITY_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the state here.  [default: $PQCITY_DIR, or a temporary folder]",
)
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long, not on Ctrl-C.")
@click.option("--source", metavar="URL_OR_FILE", help="Have one node read this, not the replay.")
@click.option("--since", metavar="TIME_OR_all", help="How far back a URL source starts.")
@click.option("--kem", help="For every node.")
@click.option("--signature", help="For every node.")
def demo(
    folder: Path | None,
    seconds: float | None,
    source: str | None,
    since: str | None,
    kem: str | None,
    signature: str | None,
) -> None:
    """Run a broker, a server and nodes on loopback, and watch them."""
    from . import city as demo_city
    from . import table as demo_table

    bypass_proxy_on_loopback()
    stop = Event()
    on_signal(stop.set)
    nodes = demo_city.plan(source, since, kem, signature)
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="pqcity-demo-")))
        city = demo_city.City(folder, stack)
        city.start(nodes)
        demo_table.watch(city, stop, seconds)
