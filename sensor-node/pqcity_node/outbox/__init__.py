"""The outbox: every record stays on the node's disk until the server has receipted it."""

from .file import State, Summary, check_writable, summarise
from .outbox import CHECKPOINT_BATCHES, NODE_SOURCE, Outbox

__all__ = [
    "CHECKPOINT_BATCHES",
    "NODE_SOURCE",
    "Outbox",
    "State",
    "Summary",
    "check_writable",
    "summarise",
]
