"""Faster forms of the steps that run for every reading, from the optional `native` wheel."""

from importlib import import_module
from typing import TypeVar, cast

from pqcity_crypto.backends import installed

F = TypeVar("F")


def or_reference(name: str, reference: F) -> F:
    """The wheel's function `name`, which gives the same results as the Python `reference`."""
    wheel = import_module("pqcity_native") if installed("native") else None
    return cast(F, getattr(wheel, name, reference))  # a wheel of the first release has none
