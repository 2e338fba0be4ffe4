"""Sends every reading on to the targets of `[[forward]]`, at least once and in order."""
