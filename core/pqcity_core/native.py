"""Faster forms of the steps that run for every reading, from the optional `native` wheel."""

from importlib import import_module
from typing import Any

from pqcity_crypto.backends import installed


def find(name: str) -> Any:
    """The wheel's function of that name. None without the wheel, or if it has no such function."""
    return getattr(import_module("pqcity_native"), name, None) if installed("native") else None
