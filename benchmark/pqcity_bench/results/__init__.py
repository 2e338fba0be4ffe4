"""Turns measurements into a report, plots and a recommendation."""
