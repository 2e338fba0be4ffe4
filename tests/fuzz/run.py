"""`python -m fuzz.run TARGET SECONDS`. The corpus grows in build/fuzz/ from one run to the next."""

import importlib
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import atheris

HERE = Path(__file__).parent


def main(name, seconds):
    """Prints a row: the target, its executions, seconds, and seconds of processor time."""
    with atheris.instrument_imports(include=["pqcity_core", "pqcity_node", "pqcity_server"]):
        module = importlib.import_module(f"fuzz.{name}")
    logging.disable()
    corpus = HERE.parents[1] / "build" / "fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.TemporaryDirectory(dir=corpus.parent)
    target, executions, start = module.Target(Path(scratch.name)), 0, time.monotonic()
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def execute(data):
        nonlocal executions
        target(data)
        executions += 1
        if time.monotonic() - start >= seconds:
            target.close()
            scratch.cleanup()
            print(f"| {name} | {executions:,} | {seconds:.0f} | {time.process_time():.0f} |")
            sys.stdout.flush()
            os._exit(0)

    longest = max(4096, 2 * max(map(len, target.seeds)))
    flags = [f"-artifact_prefix={HERE}/findings/{name}-", f"-max_len={longest}", "-timeout=60"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], execute)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
