"""Usage: python3 packaging/core/build.py [FOLDER | --has-toolchain | --is-built]

Compiles the core into FOLDER: by default core/, where a checkout's Python finds it. The two options
only answer, by the exit status. Cargo's own variables apply, such as CARGO_TARGET_DIR and
CARGO_BUILD_TARGET. This runs before anything is installed, so it needs only the standard library.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
COMPILED = runpy.run_path(str(CHECKOUT / "pqclean/pqcity_crypto/compiled.py"))
FILE = f"{COMPILED['MODULE']}.abi3.so"
WORKSPACE = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]
OLDEST_RUST = WORKSPACE["package"]["rust-version"]
NO_TOOLCHAIN = f"The compiled core needs Rust {OLDEST_RUST} or later, and a C compiler."


class Toolchain(NamedTuple):
    cargo: str
    environment: dict[str, str]


class Built(NamedTuple):
    module: Path
    sources_digest: str
    crates: list[Path]
    """The folder of each crate from the registry that went into it."""


def find_toolchain() -> Toolchain | None:
    """The first Rust that is new enough. Ubuntu keeps its newer ones off the path."""
    # rustup's `cargo` would download a toolchain that it lacks, and make's job slots are too few.
    environment = os.environ | {"RUSTUP_AUTO_INSTALL": "0", "MAKEFLAGS": "", "MFLAGS": ""}
    if not shutil.which("cc"):
        return None
    off_path = [Path.home() / ".cargo/bin", *sorted(Path("/usr/lib").glob("rust-1.*/bin"))]
    for folder in (*os.get_exec_path(), *off_path):
        cargo, rustc = (shutil.which(name, path=folder) for name in ("cargo", "rustc"))
        if cargo and rustc and all(_is_new_enough(each, environment) for each in (cargo, rustc)):
            named = {} if rustc == shutil.which("rustc") else {"RUSTC": rustc}
            return Toolchain(cargo, named | environment)
    return None


def _is_new_enough(program: str, environment: dict[str, str]) -> bool:
    answer = subprocess.run([program, "--version"], capture_output=True, text=True, env=environment)
    version = re.match(r"\w+ (\d+)\.(\d+)", answer.stdout)
    return bool(version) and [*map(int, version.groups())] >= [*map(int, OLDEST_RUST.split("."))]


def compile_core(toolchain: Toolchain) -> Built:
    """Cargo shows its progress on stderr. Raises `CalledProcessError`."""
    flags = "--release", "--locked", "--message-format=json-render-diagnostics"
    command = [toolchain.cargo, "build", *flags]
    digest = COMPILED["sources_digest"]()
    environment = toolchain.environment | {"PQCITY_SOURCES": digest}
    output = subprocess.check_output(command, cwd=CHECKOUT, env=environment)
    messages = map(json.loads, output.splitlines())
    made = [message for message in messages if message["reason"] == "compiler-artifact"]
    (core,) = (each for each in made if each["target"]["name"] == COMPILED["MODULE"])
    fetched = (each for each in made if not each["package_id"].startswith("path+"))
    crates = {Path(each["manifest_path"]).parent for each in fetched}
    return Built(Path(core["filenames"][0]), digest, sorted(crates))


def build_into(folder: Path, toolchain: Toolchain) -> None:
    """The module is replaced by a rename, since a running process may have the old one mapped."""
    built = compile_core(toolchain)
    folder.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(built.module, folder / f"{FILE}.part")).replace(folder / FILE)
    (folder / COMPILED["STAMP"]).write_text(built.sources_digest)


if __name__ == "__main__":
    if sys.argv[1:] == ["--is-built"]:
        module = CHECKOUT / "core" / FILE
        sys.exit(not (module.exists() and COMPILED["is_current"](module)))
    found = find_toolchain()
    if sys.argv[1:] == ["--has-toolchain"]:
        sys.exit(not found)
    if not found:
        sys.exit(NO_TOOLCHAIN)
    try:
        build_into(Path(sys.argv[1]) if sys.argv[1:] else CHECKOUT / "core", found)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
