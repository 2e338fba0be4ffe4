"""Writing what nodes sent, once, on either database."""
