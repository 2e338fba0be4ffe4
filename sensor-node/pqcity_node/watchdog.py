"""The node's loop feeds the watchdog that all services share."""

from pqcity_core.systemd.watchdog import Watchdog

__all__ = ["Watchdog"]
