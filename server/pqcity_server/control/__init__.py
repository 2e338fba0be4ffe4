"""Who may speak, and with which keys. All of it rests on files in `keys/`, not on the database."""
