"""Usage: python packaging/deb/build.py ARCHITECTURE...

Writes dist/pqcity_ARCHITECTURE.deb. The package is a virtual environment of the system's Python, in
/usr/lib/pqcity, since Debian lacks several dependencies in the versions that pqcity needs. Compiled
modules carry their Python's version in their names, so one folder serves every version.

With a fingerprint in $RELEASE_KEY, the package pins that key. It takes the newest libraries, and
lists them in dist/libraries.txt, to which $PIP_CONSTRAINT can hold a later build.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from email.utils import formatdate
from pathlib import Path
from zipfile import ZipFile

import notices
import wheels
from wheels import CHECKOUT, Target

HERE = Path(__file__).parent
HOME = "usr/lib/pqcity"
HOST_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/pqcity",
    "zsh": "usr/share/zsh/vendor-completions/_pqcity",
    "fish": "usr/share/fish/vendor_completions.d/pqcity.fish",
}
# By the start of a library's name. Any other that a module links to stops the build.
PACKAGE_OF = {
    **dict.fromkeys(("libc.", "libm.", "libdl.", "librt.", "libpthread.", "ld-linux"), "libc6"),
    "libgcc_s.so.1": "libgcc-s1",
    "libstdc++.so.6": "libstdc++6",
    "libffi.so.8": "libffi8",
}
# Libraries' own tests, C sources, pip's lists of files, and a back end that only PyPy uses.
UNUSED = re.compile(r"/(SelfTest|tests?)/|\.(c|h|pyx|pyi)$|/RECORD$|/$|^zstandard/_cffi\.")


def build(target: Target, resolver: wheels.Resolver, release_key: str) -> Path:
    maintainer, seconds = _last_commit()
    with tempfile.TemporaryDirectory() as scratch:
        own = _own_wheel(target, Path(scratch))
        version = f"{own.name.split('-')[1]}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime(seconds))}"
        shutil.copytree(HERE / "files", tree := Path(scratch, "tree"))
        for python in target.pythons:
            for wheel in (own, *wheels.fetch(resolver.needed(target, python), target, python)):
                _unpack(wheel, tree / HOME / "packages", target, python)
        _link_environment(tree / HOME, target)
        about = {"version": version, "architecture": target.name, "serial": seconds}
        (tree / HOME / "build.json").write_text(json.dumps(about | {"release_key": release_key}))
        modules = sorted(tree.rglob("*.so"))
        subprocess.run([f"{target.triplet}-strip", "--strip-unneeded", *modules], check=True)
        _add_completions(tree)
        _add_documents(tree, version, maintainer, seconds)
        depends = ", ".join([_python_dependency(target), *_library_dependencies(modules)])
        _finish(tree, version=version, arch=target.name, maintainer=maintainer, depends=depends)
        (out := CHECKOUT / "dist" / f"pqcity_{target.name}.deb").parent.mkdir(exist_ok=True)
        command = ["dpkg-deb", "--root-owner-group", "-Zxz", "--build", tree, out]
        environment = os.environ | {"SOURCE_DATE_EPOCH": str(seconds)}
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return out


def _own_wheel(target: Target, folder: Path) -> Path:
    cross = [CHECKOUT / "packaging/core/cross", target.name]
    print(f"Compiling the core for {target.name}", file=sys.stderr)
    subprocess.run([*cross, *wheels.PIP, "wheel", "--no-deps", "-w", folder, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    if not wheel.name.endswith(f"-abi3-linux_{target.machine}.whl"):
        sys.exit("The wheel lacks the compiled core. Unset PQCITY_NATIVE.")
    with ZipFile(wheel) as archive:
        if not any("/static/built/" in name for name in archive.namelist()):
            sys.exit("The wheel lacks the pages' scripts. Run `make web` to see why.")
    return wheel


def _last_commit() -> tuple[str, int]:
    """Its author and its time, which makes a later commit's package an upgrade."""
    command = ["git", "-C", CHECKOUT, "log", "-1", "--format=%an <%ae>%n%ct"]
    author, seconds = subprocess.check_output(command, text=True).splitlines()
    return author, int(seconds)


def _unpack(wheel: Path, packages: Path, target: Target, python: str) -> None:
    """The oldest Python's wheel comes first and its files stay, since they suit later ones too."""
    suffix = f".cpython-{python.replace('.', '')}-{target.triplet}.so"
    with ZipFile(wheel) as archive:
        for entry in archive.infolist():
            if wheel.name.endswith(f"-linux_{target.machine}.whl"):  # cross-built, so misnamed
                entry.filename = entry.filename.replace(HOST_SUFFIX, suffix)
            name = entry.filename
            for_other_python = ".cpython-" in name and not name.endswith(suffix)
            is_script = name.partition("/")[0].endswith(".data")
            unwanted = for_other_python or is_script or UNUSED.search(name)
            if not (unwanted or (packages / name).exists()):
                archive.extract(entry, packages)


def _link_environment(home: Path, target: Target) -> None:
    for role in ("node", "gateway"):
        (home / f"bin/python-{role}").symlink_to("launcher")
    (home / "bin/python").symlink_to("../../../bin/python3")
    for python in target.pythons:
        (home / f"lib/python{python}").mkdir(parents=True)
        (home / f"lib/python{python}/site-packages").symlink_to("../../packages")
    # The system's certificate authorities are kept up to date, and may include the city's own.
    (authorities := home / "packages/certifi/cacert.pem").unlink()
    authorities.symlink_to("/etc/ssl/certs/ca-certificates.crt")


def _add_completions(tree: Path) -> None:
    for shell, path in COMPLETIONS.items():
        environment = os.environ | {"_PQCITY_COMPLETE": f"{shell}_source"}
        script = subprocess.check_output([sys.executable, "-P", "-m", "pqcity"], env=environment)
        (tree / path).parent.mkdir(parents=True)
        (tree / path).write_bytes(script)


def _add_documents(tree: Path, version: str, maintainer: str, seconds: int) -> None:
    shutil.copytree(CHECKOUT / "docs", (folder := tree / "usr/share/doc/pqcity") / "docs")
    shutil.copy(CHECKOUT / "README.md", folder)
    (folder / "copyright").write_text(notices.text(tree / HOME / "packages"))
    changelog = (
        f"pqcity ({version}) unstable; urgency=medium\n\n  * Built from the commit of this date.\n"
        f"\n -- {maintainer}  {formatdate(seconds).replace('-0000', '+0000')}\n"
    )
    (folder / "changelog.gz").write_bytes(gzip.compress(changelog.encode(), mtime=0))


def _python_dependency(target: Target) -> str:
    minors = [int(python.partition(".")[2]) for python in target.pythons]
    gaps = sorted(set(range(minors[0], minors[-1])) - set(minors))
    ends = f"python3 (>= 3.{minors[0]}~)", f"python3 (<< 3.{minors[-1] + 1}~)"
    return ", ".join([*ends, *(f"python3 (<< 3.{n}~) | python3 (>= 3.{n + 1}~)" for n in gaps)])


def _library_dependencies(modules: list[Path]) -> list[str]:
    listing = subprocess.check_output(["readelf", "-dV", *modules], text=True)
    packages = set()
    for library in set(re.findall(r"Shared library: \[(.+)\]", listing)):
        if not (found := {name for start, name in PACKAGE_OF.items() if library.startswith(start)}):
            sys.exit(f"A module links to {library}. Add its Debian package to PACKAGE_OF.")
        packages |= found
    glibc = max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing)))
    return [f"libc6 (>= 2.{glibc})", *sorted(packages - {"libc6"})]


def _finish(tree: Path, **fields: str) -> None:
    """Sets every mode, whatever the umask, and fills in the control files."""
    sums, size = [], 0
    for path in sorted([tree, *tree.rglob("*")]):
        if path.is_symlink():
            continue
        data, name = path.read_bytes() if path.is_file() else b"", path.relative_to(tree)
        is_program = data.startswith(b"#!") and not name.is_relative_to(f"{HOME}/packages")
        path.chmod(0o755 if path.is_dir() or is_program else 0o644)
        if path.is_file() and name.parts[0] != "DEBIAN":
            sums.append(f"{hashlib.md5(data).hexdigest()}  {name}\n")
            size += len(data) // 1024 + 1
    control = tree / "DEBIAN/control"
    control.write_text(control.read_text().format(size=size, **fields))
    (tree / "DEBIAN/md5sums").write_text("".join(sums))
    (tree / "DEBIAN/md5sums").chmod(0o644)


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[1:]) - wheels.TARGETS.keys():
        sys.exit(f"Name one or more of {', '.join(wheels.TARGETS)}.")
    if not re.fullmatch(r"([0-9a-f]{64})?", pin := os.environ.get("RELEASE_KEY", "")):
        sys.exit("RELEASE_KEY takes the fingerprint that `pqcity release keygen` printed.")
    shared = wheels.Resolver()
    for name in sys.argv[1:]:
        print(build(wheels.TARGETS[name], shared, pin).relative_to(CHECKOUT))
    (CHECKOUT / "dist/libraries.txt").write_text(shared.pins())
