"""Measurements of the algorithms and of the system, and the reports made from them."""
