"""Whether this install has the compiled core, and may use it.

The build reads this file too, before pqcity is installed, so it imports nothing of pqcity's.
"""

import hashlib
import logging
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

MODULE = "pqcity_compiled"
STAMP = f"{MODULE}.sources"
"""Beside a module that was built for a checkout: the digest of its sources at that time."""
REMEDY = (
    "install Rust 1.85 or later and a C compiler, then install pqcity again with pip's "
    "--force-reinstall and --no-cache-dir, or run `make native` in its source folder"
)

_CHECKOUT = Path(__file__).resolve().parents[2]
_CRATES = ("*/native/Cargo.toml", "*/native/src/**/*.rs")
_WORKSPACE = ("Cargo.toml", "Cargo.lock", ".cargo/config.toml")
_STALE = "the compiled core was built from other sources: run `make native`"


def absence() -> str:
    """Why pqcity runs on the Python reference, with the remedy, or "". It imports nothing."""
    if os.environ.get("PQCITY_NATIVE") == "0":
        return "PQCITY_NATIVE=0 hides the compiled core: unset it"
    if not ((found := find_spec(MODULE)) and found.origin):
        return f"the compiled core is not installed: {REMEDY}"
    return _STALE if _is_stale(found.origin) else ""


def finding() -> tuple[bool, str]:
    """For a doctor: whether the core is in use, and a sentence that says so."""
    if reason := absence():
        return False, f"pqcity runs on the slower Python reference, since {reason}."
    return True, "the compiled core is in use"


def key_behind(operation: object) -> object:
    """The object whose method does an operation's work. Where that is a key of the core, the
    core can use it by itself. So only a wrapper that refuses nothing which that key accepts may be
    marked with `functools.wraps`."""
    while hasattr(operation, "__wrapped__"):
        operation = operation.__wrapped__
    return getattr(operation, "__self__", None)


def sources_digest() -> str:
    """A service's sandbox hides the top of the checkout, and there this gives the first half."""
    return _digest(_CRATES) + _digest(_WORKSPACE)


def _digest(patterns: tuple[str, ...]) -> str:
    paths = sorted(path for pattern in patterns for path in _CHECKOUT.glob(pattern))
    digests = (hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest() if paths else ""


def is_current(module: Path) -> bool:
    stamp = module.with_name(STAMP)
    return stamp.exists() and stamp.read_text().startswith(sources_digest())


@cache
def _is_stale(module: str) -> bool:
    """Git changes a checkout's Python at once, but not its module. A wheel holds both together."""
    if not (_CHECKOUT / "core/native").is_dir() or is_current(Path(module)):
        return False
    logging.getLogger(__name__).warning("pqcity runs on the Python reference, since %s.", _STALE)
    return True
