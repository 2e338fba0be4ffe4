"""Data for the demo. `README.md` beside this package gives the credit."""
