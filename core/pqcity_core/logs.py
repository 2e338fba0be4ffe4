"""Logs go to stderr."""

import logging
import os


def start() -> None:
    """The journal stamps each line itself."""
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=stamp + "%(message)s", datefmt="%Y-%m-%d %X")
