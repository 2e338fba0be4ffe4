"""A node with a source that the test feeds, and the comparison of that source with the database."""

import json
from collections import Counter

from pqcity_node.outbox import summarise
from support.city import observation, wait_for

MODES = ("message", "channel")
OVERLAP = 100  # stored readings that the file still shows, as a poll's overlap would


class Feed:
    """The source is a file that drops what the server has stored, so rereading it stays cheap."""

    def __init__(self, city, name, toml="", sections="", mode=None, batch_size=10):
        self.city, self.name, self.texts = city, name, []
        self.path = city.root / f"{name}.json"
        mode = mode or (name if name in MODES else "message")
        self.folder = city.enrol(
            name,
            f'mode = "{mode}"\nbatch_size = {batch_size}\nflush_interval = 0.1\n'
            f"checkpoint_interval = 1\n{toml}",
        )
        with (self.folder / "node.toml").open("a") as file:
            file.write(f'[[source]]\nname = "feed"\n{self.source()}\n{sections}\n')

    def source(self):
        return f'url = "{self.path}"\ninterval = 0.05'

    def start(self):
        self.process = self.city.start_node(self.folder)
        return self

    def kill(self):
        assert self.process.poll() is None, self.city.log(self.name)
        self.process.kill()
        self.process.wait()

    def add(self, count):
        ids = range(len(self.texts), len(self.texts) + count)
        self.texts += [json.dumps(observation(id), separators=(",", ":")) for id in ids]
        self.show(self.texts[max(0, self.stored() - OVERLAP) :])
        return self

    def show(self, texts):
        draft = self.path.with_suffix(".new")
        draft.write_text('{"value":[' + ",\n".join(texts) + "]}")
        draft.replace(self.path)

    def stored(self):
        """From the roll-up, which is quick to ask. `compare` counts the rows themselves."""
        query = "SELECT sum(readings) FROM traffic JOIN node ON id = node WHERE name = ?"
        return self.city.rows(query, self.name)[0][0] or 0

    def waiting(self):
        assert self.process.poll() is None, self.city.log(self.name)
        return len(self.texts) - self.stored()


def delivered(feeds, seconds=90):
    wait_for(lambda: all(feed.waiting() <= 0 for feed in feeds), seconds)


def compare(feeds, seconds=90):
    """Every version in the database against every reading of the sources, byte for byte."""
    city, found = feeds[0].city, Counter()
    try:
        delivered(feeds, seconds)
        wait_for(lambda: not any(summarise(feed.folder).backlog for feed in feeds), seconds)
        wait_for(lambda: not city.count("versions WHERE proved = 0"), seconds)
    finally:
        for feed in feeds:
            rows = city.rows("SELECT json FROM versions WHERE node = ?", feed.name)
            stored, source = Counter(text for (text,) in rows), set(feed.texts)
            found["readings"] += len(source)
            found["lost"] += len(source - stored.keys())
            found["doubled"] += stored.total() - len(stored)
            found["forged"] += len(stored.keys() - source)
        assert found["readings"] and not found["lost"] + found["doubled"] + found["forged"], found
    assert city.count("readings") == found["readings"]
    assert city.rows("PRAGMA integrity_check") == [("ok",)]
    for name in ("server", *(feed.name for feed in feeds)):
        assert "Traceback" not in city.log(name), city.log(name)
    return found
