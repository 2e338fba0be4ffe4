"""The transports, which put frames in the inbox. They know nothing of the database."""
