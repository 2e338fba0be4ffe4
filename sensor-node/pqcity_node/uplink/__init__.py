"""Delivers the outbox to the server: keys, session, sealing, pace and the three links."""
