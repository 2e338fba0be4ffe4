"""Running as a systemd service. A `role` is "node", "gateway" or "server"."""
