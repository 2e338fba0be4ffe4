"""Enrolment, the service's install, heartbeats, `status` and `doctor`."""
