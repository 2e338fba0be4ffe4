"""Mosquitto: its configuration, its supervision and its accounts."""
