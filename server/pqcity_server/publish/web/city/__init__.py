"""What the pages and the metrics know of the whole city."""
