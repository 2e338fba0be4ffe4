"""The files that are bundled from server/browser, which an install with no npm lacks."""

from pathlib import Path

FOLDER = Path(__file__).with_name("static") / "built"
PROOF_PAGE = FOLDER / "verify.html"
MISSING = (
    "This install has no map, charts or proof page, since they could not be built. Install Node.js "
    "18 or later with npm, then install pqcity again with pip's --force-reinstall and "
    "--no-cache-dir, or run `make web` in its source folder."
)


def absence() -> str:
    """What is missing, with the remedy, or ""."""
    return "" if PROOF_PAGE.exists() else MISSING
