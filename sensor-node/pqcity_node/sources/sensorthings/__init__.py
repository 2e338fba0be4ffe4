"""SensorThings services, and responses saved from them, as sources."""
