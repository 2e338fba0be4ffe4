"""The wheels of pqcity's dependencies for each architecture and Python, fetched or cross-built."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / "build" / "deb"
PIP = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
LEFT_OUT_EXTRAS = ("dev", "plots")
GLIBC_MINORS = range(17, 37)  # up to bookworm's
DEBIAN_WITH = {"3.11": "bookworm", "3.13": "trixie"}

Distribution = dict[str, Any]  # an entry of pip's installation report


class Target(NamedTuple):
    name: str  # Debian's
    machine: str  # Python's
    triplet: str
    pythons: tuple[str, ...]


# 3.12 and 3.14 are Ubuntu's. A cross-build needs headers, which Debian has only for its own.
TARGETS = {
    target.name: target
    for target in (
        Target("amd64", "x86_64", "x86_64-linux-gnu", ("3.11", "3.12", "3.13", "3.14")),
        Target("arm64", "aarch64", "aarch64-linux-gnu", ("3.11", "3.12", "3.13", "3.14")),
        Target("armhf", "armv7l", "arm-linux-gnueabihf", tuple(DEBIAN_WITH)),
    )
}


def requirements() -> list[Requirement]:
    """Those of pyproject.toml. psycopg uses the system's libpq, and so gets its security fixes."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = list(project["dependencies"])
    for extra, more in project["optional-dependencies"].items():
        lines += [] if extra in LEFT_OUT_EXTRAS else more
    return [Requirement(line.replace("psycopg[binary]", "psycopg")) for line in lines]


class Resolver:
    """One version of each dependency, for every target.

    pip judges a requirement's marker by the machine that it runs on. So the markers are judged
    again here, and pip is asked again with whatever it left out.
    """

    def __init__(self) -> None:
        self._asked, self._found = set[str](), dict[str, Distribution]()

    def needed(self, target: Target, python: str) -> list[Distribution]:
        machine = {
            "platform_machine": target.machine,
            "python_version": python,
            "python_full_version": f"{python}.0",
        }

        def applying(given: Iterable[Requirement], extras: Iterable[str]) -> list[Requirement]:
            cases = [machine | {"extra": extra} for extra in ("", *extras)]
            return [one for one in given if not one.marker or any(map(one.marker.evaluate, cases))]

        wanted, missing = applying(requirements(), ()), set()
        for one in wanted:  # which grows
            if found := self._found.get(canonicalize_name(one.name)):
                inner = map(Requirement, found["metadata"].get("requires_dist", ()))
                wanted += [new for new in applying(inner, one.extras) if new not in wanted]
            if not found or not one.specifier.contains(found["metadata"]["version"], True):
                missing.add(str(one).partition(";")[0])
        if not missing:
            names = {canonicalize_name(one.name) for one in wanted}
            return [self._found[name] for name in sorted(names)]
        self._ask(missing)
        return self.needed(target, python)

    def pins(self) -> str:
        """The versions that it has chosen, as a file of pip's constraints."""
        versions = {name: one["metadata"]["version"] for name, one in self._found.items()}
        return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))

    def _ask(self, more: set[str]) -> None:
        self._asked |= more
        oldest = _tags(TARGETS["amd64"], "3.11")
        dry_run = ["--dry-run", "--ignore-installed", "--target", CACHE / "unused", "--report", "-"]
        report = subprocess.check_output([*PIP, "install", *dry_run, *oldest, *sorted(self._asked)])
        entries = json.loads(report)["install"]
        self._found = {canonicalize_name(entry["metadata"]["name"]): entry for entry in entries}


def fetch(distributions: list[Distribution], target: Target, python: str) -> list[Path]:
    """Each wheel is kept in build/deb, in a folder that is named for its version."""
    folders = {}
    for one in distributions:
        pin = f"{canonicalize_name(one['metadata']['name'])}=={one['metadata']['version']}"
        is_pure = one["download_info"]["url"].endswith("-none-any.whl")
        folders[pin] = CACHE / ("any" if is_pure else f"{target.name}-{python}") / pin
    missing = {pin: folder for pin, folder in folders.items() if not any(folder.glob("*.whl"))}
    if missing and _download(missing, target, python):
        for pin, folder in missing.items():
            if error := _download({pin: folder}, target, python):
                if target.name != "armhf":
                    sys.exit(error)
                _cross_build(pin, folder, target, python)
    return [next(folder.glob("*.whl")) for folder in folders.values()]


def _tags(target: Target, python: str) -> list[str]:
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC_MINORS)]
    flags = [f"--platform={platform}_{target.machine}" for platform in platforms]
    return [*flags, f"--python-version={python}", "--only-binary=:all:"]


def _download(folders: dict[str, Path], target: Target, python: str) -> str | None:
    """All of them, or none. Returns pip's error."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [*PIP, "download", "--no-deps", "-d", scratch, *_tags(target, python), *folders]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        by_name = {pin.partition("==")[0]: folder for pin, folder in folders.items()}
        for wheel in Path(scratch).iterdir():
            folder = by_name[canonicalize_name(wheel.name.partition("-")[0])]
            folder.mkdir(parents=True, exist_ok=True)
            shutil.move(wheel, folder)
    return None


def _cross_build(pin: str, folder: Path, target: Target, python: str) -> None:
    print(f"Compiling {pin} for {target.name} and Python {python}", file=sys.stderr)
    tools, headers = CACHE / "tools", _headers(target, python)
    if not (tools / "ready").exists():  # before anything claims to be an ARM
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tools], check=True)
        needed = "setuptools", "setuptools-scm", "packaging", "wheel"
        subprocess.run([*PIP, "--python", tools, "install", *needed], check=True)
        (tools / "ready").touch()
    include = headers / "usr/include"
    environment = os.environ | {
        "CC": f"{target.triplet}-gcc",
        # Debian's policy has every module name the C library, even one that calls none of it.
        "LDSHARED": f"{target.triplet}-gcc -shared -Wl,-z,relro -L{headers / 'link'} "
        "-Wl,--push-state,--no-as-needed -lc -Wl,--pop-state",
        "CFLAGS": f"-O2 -g0 -DNDEBUG -fwrapv -I{include}/python{python} "
        f"-idirafter {include} -idirafter {include / target.triplet}",
        "PKG_CONFIG": "false",
        "_PYTHON_HOST_PLATFORM": f"linux-{target.machine}",
    }
    flags = "--no-deps", "--no-cache-dir", "--no-build-isolation", "--no-binary=:all:"
    command = [*PIP, "--python", tools, "wheel", *flags, "-w", folder, pin]
    subprocess.run(command, env=environment, check=True)


def _headers(target: Target, python: str) -> Path:
    """Python's and libffi's. `link` holds libffi alone, so the C library stays the compiler's."""
    root = CACHE / f"headers-{target.name}-{python}"
    if not (root / "link").exists():
        shutil.rmtree(root, ignore_errors=True)
        flags = f"--architectures={target.name}", "--include=libpython3-dev,libffi-dev"
        command = ["mmdebstrap", "--quiet", "--variant=extract", *flags, DEBIAN_WITH[python], root]
        subprocess.run(command, check=True)
        (root / "link").mkdir()
        shutil.copy(root / "usr/lib" / target.triplet / "libffi.so", root / "link")
    return root
