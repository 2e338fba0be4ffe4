"""The operator's pages on a large city."""
