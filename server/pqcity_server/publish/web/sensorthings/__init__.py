"""A read-only OGC SensorThings v1.1 service over the verified readings."""
