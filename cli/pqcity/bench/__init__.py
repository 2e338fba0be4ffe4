"""`pqcity bench`."""

import click

from ..options import bypass_proxy_on_loopback
from . import data, fleet, memory, pages, pipeline, store, studies


@click.group(context_settings={"show_default": True})
def bench() -> None:
    """Measure the algorithms and the system on this machine."""
    bypass_proxy_on_loopback()


for command in (
    *studies.COMMANDS,
    data.data,
    fleet.fleet,
    memory.memory,
    pages.month,
    pages.pages,
    pipeline.pipeline,
    store.store,
):
    bench.add_command(command)
