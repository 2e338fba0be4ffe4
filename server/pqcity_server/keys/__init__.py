"""The secrets of the server. They live in files under `keys/`, never in the database."""
