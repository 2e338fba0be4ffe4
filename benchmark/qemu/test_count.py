"""The plugin counts what it should. `make instructions` checks that before it counts."""

import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from pqcity_bench.studies import instructions, primitives
from pqcity_bench.studies.clocks import instruction_clock

pytestmark = pytest.mark.optional

BUILD = Path(__file__).parents[2] / "build"
LOOPS = {  # two instructions for each step
    "arm64": ("aarch64-linux-gnu-gcc", "1: subs %w0, %w0, #1; b.ne 1b"),
    "armhf": ("arm-linux-gnueabihf-gcc", "1: subs %0, %0, #1; bne 1b"),
}


@pytest.mark.parametrize("arch", instructions.BUILDS)
def test_a_loop_of_known_length_is_counted(tmp_path, arch):
    compiler, loop = LOOPS[arch]
    source = f'void spin(int steps) {{ asm volatile("{loop}" : "+r"(steps) :: "cc"); }}'
    (tmp_path / "spin.c").write_text(source)
    command = [compiler, "-shared", "-o", "spin.so", "spin.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with closing(instructions.emulator(BUILD, arch)) as worker:

        def count(steps):
            spin = partial(eval, f"__import__('ctypes').CDLL('{tmp_path}/spin.so').spin({steps})")
            return worker.call(instruction_clock, spin, limit=120)[0]

        count(1)
        # What differs beside the loop is Python's own work, such as finding memory.
        assert count(90_000_000) - count(40_000_000) == pytest.approx(100_000_000, rel=0.001)


def test_no_back_end_finds_the_aes_instructions_that_a_pi_lacks():
    """With them, AES-GCM would take fewer instructions than ChaCha20-Poly1305."""
    rows = instructions.measure(BUILD, "arm64", primitives.select(["AES", "ChaCha20"]))
    counts = {(row.family, row.backend): row.instructions for row in rows}
    for backend in ("cryptography", "pycryptodome"):
        assert counts["AES", backend] > counts["ChaCha20", backend]
