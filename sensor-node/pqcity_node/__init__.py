"""The node: sources fill an outbox, and a sender empties it."""
