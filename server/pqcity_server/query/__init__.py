"""The one way out of the store: each question has one answer here, which the publishers format."""
