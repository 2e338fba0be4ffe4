"""`pqcity bench`: measurements, reports and a recommendation."""

from importlib import import_module

import click


@click.group()
def bench() -> None:
    """Measure the algorithms and the system on this machine."""


# Each NAME is the click command `NAME` in the module `pqcity.bench_NAME`.
_ELSEWHERE: tuple[str, ...] = ()

for _name in _ELSEWHERE:
    bench.add_command(getattr(import_module(f"pqcity.bench_{_name}"), _name))
