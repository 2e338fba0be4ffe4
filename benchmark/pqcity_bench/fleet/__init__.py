"""A city of nodes against real workers, a real Mosquitto and a real PostgreSQL."""
