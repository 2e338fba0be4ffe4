"""The compiled core's forms of the steps that run for every reading."""

from importlib import import_module
from typing import Any

from pqcity_crypto import compiled


def find(name: str) -> Any:
    """The core's function or class of that name, or None where pqcity runs on the reference."""
    return None if compiled.absence() else getattr(import_module(compiled.MODULE), name)
