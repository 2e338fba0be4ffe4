"""Follows files as they grow, rotate and are rewritten, for any format."""
