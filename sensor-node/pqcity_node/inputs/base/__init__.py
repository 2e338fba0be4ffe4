"""What the types of source share. None of them imports another."""
