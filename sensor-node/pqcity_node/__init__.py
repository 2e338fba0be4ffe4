"""The node: inputs give readings, the outbox keeps them, and the uplink delivers them."""
