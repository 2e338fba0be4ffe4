"""The outbox: every record stays on the node's disk until the server has receipted it."""

from .file import State, Summary, check_writable, summarise
from .outbox import Outbox, Settled

__all__ = [
    "Outbox",
    "Settled",
    "State",
    "Summary",
    "check_writable",
    "summarise",
]
