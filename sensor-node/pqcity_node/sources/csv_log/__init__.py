"""A data logger's CSV file, read from its start and as it grows."""
