"""Hatch's hook, which puts the compiled core, the pages' scripts and their licences in the wheel.

With no toolchain, or with PQCITY_NATIVE=0, the wheel holds only the Python reference. With no
Node.js, or with npm's registry out of reach, it lacks the scripts.
"""

import os
import re
import runpy
import shutil
import subprocess
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

core = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("build.py"))))
browser = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("browser.py"))))
FAILED = "The core did not compile. Mend the error above, or set PQCITY_NATIVE=0 to do without it."
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|notice", re.IGNORECASE)


class BuiltParts(BuildHookInterface):
    def dependencies(self) -> list[str]:
        """A machine with no Node.js borrows one for the build."""
        borrows = not browser.system_node() and browser.has_node_wheel()
        return [browser.NODE_WHEEL] if borrows else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()  # which lasts as long as the hook
        self._build_scripts(version, build_data)
        self._build_core(version, build_data)

    def _build_scripts(self, version: str, build_data: dict[str, Any]) -> None:
        node = browser.system_node() or browser.wheel_node()
        if not (node and browser.fetch_packages(node)):
            self.app.display_warning(f"{browser.NO_NODE} pqcity will run without them.")
        elif version == "editable":
            browser.build_into_checkout(node)
        else:
            browser.bundle(node, built := Path(self._scratch.name, "built"))
            build_data["force_include"][str(built)] = browser.BUILT
            licences = shutil.copy(built / "LICENSES.txt", self._scratch.name)
            build_data["extra_metadata"][licences] = "LICENSES-of-npm-packages"

    def _build_core(self, version: str, build_data: dict[str, Any]) -> None:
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
