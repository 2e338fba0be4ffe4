"""Pages, API, metrics, dashboards and exports. They only read telemetry."""
