"""One mapping from a message to readings, for MQTT, HTTP, serial lines and commands."""
