"""Somebody who gets a simulated server's notices, through Apprise, at a webhook."""

import json
import time

from pqcity_server.publish.notices.notifier import Notifier

from .simulator import reading


class Operator:
    def __init__(self, server, hook, url=None):
        self.server, self.hook, self.ids = server, hook, iter(range(10**6))
        url = url or f"json://{hook.address}/s3cret"
        server.configure(f'notify = ["{url}"]')
        server.watch()
        self.restart()

    def restart(self):
        """As after `kill -9`."""
        server = self.server
        self.notifier = Notifier(server.folder, server.authority.config, *server.clocks.system)

    def posts(self, seconds=2, steps=3):
        """The JSON that came while that time passed."""
        for step in range(steps):
            self.server.listen_for(seconds / (steps - 1) if step else 0)
            for chore in self.notifier.chores:
                chore()
        posts = [json.loads(body) for body in self.hook.taken]
        self.hook.taken.clear()
        return posts

    def wait(self, seconds=2, steps=3):
        """The notices that came while that time passed."""
        return [post["message"] for post in self.posts(seconds, steps)]

    def measure(self, node, *values, age=0, series="1"):
        now = time.time() + self.server.clocks.passed - age
        node.capture(*(reading(next(self.ids), value, now, series) for value in values))
        node.drain()
