"""The package's copyright file, from what each bundled wheel says of itself."""

import json
import re
import sys
from importlib.metadata import PathDistribution
from pathlib import Path

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice|authors|edl-|epl-", re.IGNORECASE)


def text(packages: Path) -> str:
    parts = [(Path(__file__).parent / "copyright").read_text()]
    for folder in sorted(packages.glob("*.dist-info"), key=lambda path: path.name.lower()):
        about = PathDistribution(folder).metadata
        if about["Name"] == "pqcity":
            for bundled in sorted(folder.glob("extra_metadata/LICENSES-of-*")):
                parts += ["=" * 80, bundled.read_text()]
            continue
        classifiers = (line for line in about.get_all("Classifier", []) if "License ::" in line)
        stated = about.get("License-Expression") or about.get("License", "").partition("\n")[0]
        licence = stated or ", ".join(line.rpartition(":: ")[2] for line in classifiers)
        files = [path for path in sorted(folder.rglob("*")) if _is_licence(path, folder)]
        if not (licence or files):
            sys.exit(f"{folder.name} states no licence, so it cannot be bundled.")
        lines = [
            "=" * 80,
            f"{about['Name']} {about['Version']}",
            f"Source: https://pypi.org/project/{about['Name']}/{about['Version']}/",
            f"Authors: {about.get('Author') or about.get('Author-email') or 'see the source'}",
            f"Licence: {licence or 'as below'}",
            *_compiled_in(folder),
            *(f"\n--- {path.name} ---\n{path.read_text(errors='replace')}" for path in files),
        ]
        parts.append("\n".join(lines))
    return "\n\n".join(parts) + "\n"


def _compiled_in(folder: Path) -> list[str]:
    """From a wheel's bills of materials, such as cryptography's list of Rust crates."""
    return [
        f"Built with: {part['name']} {part['version']}, by {part.get('author', 'its authors')}; "
        + ", ".join(entry.get("expression", "see its source") for entry in part["licenses"])
        for bill in sorted(folder.glob("sboms/*.json"))
        for part in json.loads(bill.read_bytes()).get("components", ())
        if part.get("licenses")
    ]


def _is_licence(path: Path, folder: Path) -> bool:
    return path.is_file() and bool(_LICENCE_FILE.search(str(path.relative_to(folder))))
