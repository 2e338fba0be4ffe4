"""Writing a report: two Markdown pages, with CSV files and plots, for any number of devices."""

import re
from importlib.util import find_spec
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from ..machine import Machine
from ..studies import folder
from ..studies.folder import Measurements
from ..studies.rows import Count
from . import details, summary

NO_PLOTS = 'Plots need the `plots` extra: run `pip install ".[plots]"` in pqcity\'s folder.'
_MARK = "Written by `pqcity bench report`."
_PAGES = ("README.md", details.FILE)


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def check(out: Path) -> None:
    """In the wrong folder, a file with the name of one of ours is somebody's work."""
    folder.check(out)
    for path in (out / name for name in _PAGES):
        if path.is_symlink() or (path.exists() and _MARK not in _text(path)):
            raise PqcityError(f"{path} is not a benchmark report: name another folder with --out")


def write(data: Measurements, out: Path) -> Path:
    """Instruction counts belong to no run, so those that `out` holds stay in the report."""
    check(out)
    if others := {one.device for one in folder.read(out, Machine)} - {*data.devices}:
        raise PqcityError(
            f"{out} holds measurements of {min(others)!r} that would be lost: "
            "merge that folder too, or name another with --out"
        )
    data.add_counts(folder.read(out, Count))
    titles, pictures = {}, {}
    if can_plot():
        from .plots import draw

        for name, title, picture in draw(data):
            titles[name], pictures[name] = title, picture
    _replace_plots(out, pictures)
    data.save(out)
    others = {path.name for path in out.glob("*.md")} - {*_PAGES}
    pages = summary.page(data, titles), details.page(data, titles, sorted(others))
    footer = _MARK if can_plot() else f"{_MARK} {NO_PLOTS}"
    for name, parts in zip(_PAGES, pages, strict=True):
        files.write(out / name, "\n\n".join([*parts, footer]).encode() + b"\n", 0o644)
    return out / _PAGES[0]


def _replace_plots(out: Path, pictures: dict[str, bytes]) -> None:
    """A picture is ours if the pages that are there show it."""
    shown = "".join(_text(out / page) for page in _PAGES)
    ours = set(re.findall(r"\(plots/([\w-]+\.png)\)", shown))
    for path in (out / "plots" / name for name in pictures.keys() - ours):
        if path.exists() or path.is_symlink():
            raise PqcityError(f"{path} is not from a report: move it, or name another --out")
    for name in ours - pictures.keys():
        (out / "plots" / name).unlink(missing_ok=True)
    for name, picture in pictures.items():
        files.write(out / "plots" / name, picture, 0o644)


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
