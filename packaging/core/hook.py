"""Hatch's hook, which puts the compiled core and its crates' licences in the wheel.

With no toolchain, or with PQCITY_NATIVE=0, the wheel holds only the Python reference.
"""

import os
import re
import runpy
import subprocess
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

core = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("build.py"))))
FAILED = "The core did not compile. Mend the error above, or set PQCITY_NATIVE=0 to do without it."
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|notice", re.IGNORECASE)


class CompiledCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("PQCITY_NATIVE") == "0":
            return
        if not (toolchain := core.find_toolchain()):
            self.app.display_warning(f"{core.NO_TOOLCHAIN} pqcity will run without it.")
            return
        try:
            if version == "editable":
                core.build_into(core.CHECKOUT / "core", toolchain)
            else:
                self._add(core.compile_core(toolchain), build_data)
        except subprocess.CalledProcessError:
            raise SystemExit(FAILED) from None

    def _add(self, built: Any, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()  # which lasts as long as the hook
        (licences := Path(self._scratch.name, "LICENSES-of-crates")).write_bytes(
            notices(built.crates).encode()
        )
        build_data["force_include"][str(built.module)] = core.FILE
        build_data["extra_metadata"][str(licences)] = licences.name
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform_tag()}")


def platform_tag() -> str:
    if target := os.environ.get("CARGO_BUILD_TARGET"):
        return f"linux_{target.partition('-')[0].replace('armv7', 'armv7l')}"
    return re.sub(r"[-.]", "_", sysconfig.get_platform())


def notices(crates: list[Path]) -> str:
    """Each crate with its licence, and then each text once, with the crates that carry it."""
    lines, carriers = [], dict[str, list[str]]()
    for folder in crates:
        about = tomllib.loads((folder / "Cargo.toml").read_text("utf-8"))["package"]
        authors = ", ".join(about.get("authors", ())) or "its authors"
        lines.append(f"{about['name']} {about['version']}, by {authors}; {about['license']}")
        for path in sorted(folder.iterdir()):
            if path.is_file() and LICENCE_FILE.match(path.name):
                carriers.setdefault(path.read_text("utf-8").strip(), []).append(about["name"])
    texts = (f"--- {', '.join(names)} ---\n{text}" for text, names in carriers.items())
    heading = "The compiled core is built with these crates, from https://crates.io/:"
    return "\n\n".join([heading, "\n".join(lines), *texts]) + "\n"
