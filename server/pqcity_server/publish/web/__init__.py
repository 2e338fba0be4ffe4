"""The web port: the status page, the SensorThings API and the metrics. All of it only reads."""
