"""Holds what is stored against what the nodes signed. Of the database, nothing is trusted."""
