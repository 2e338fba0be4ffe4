"""Carriers of frames. They are trusted with nothing."""
