"""Tells the URLs of `notify` when a limit is crossed or a fault begins, and when that ends."""
