"""`type = "webhook"`: POSTs of JSON Lines."""

from collections.abc import Iterator, Sequence

from .http import Http
from .sender import Item, Outcome


class Webhook(Http):
    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        return self.post_lines(items, [item.json() for item in items], "application/x-ndjson")
