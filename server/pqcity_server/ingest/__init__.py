"""From the inbox to a commit and an answer. Each frame passes once: open, write, reply."""
