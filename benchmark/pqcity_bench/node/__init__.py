"""What a node costs in memory and in bytes on the wire."""
