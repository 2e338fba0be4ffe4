"""Holds what is stored against what the nodes signed. Of the database, nothing is trusted."""

from .audit import Audit
from .findings import Finding
from .prove import find_reading, prove

__all__ = ["Audit", "Finding", "find_reading", "prove"]
