"""The server: it verifies, opens and stores what nodes send, and shows it to operators."""
