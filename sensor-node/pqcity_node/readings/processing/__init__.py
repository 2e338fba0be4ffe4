"""What a node makes of readings before it sends them: windows, counters' increases and places."""
