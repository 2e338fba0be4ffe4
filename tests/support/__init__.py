"""Helpers that the tests of every part share."""
