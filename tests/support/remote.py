"""Moves and examinations between simulated nodes and servers."""

import logging
from contextlib import suppress

from pqcity_core.protocol.examination import Subject
from pqcity_core.protocol.frames import Refused
from pqcity_node.settings.merge import InForce
from pqcity_node.upkeep.examiner import Examiner, RecentLog
from pqcity_node.uplink import addresses
from pqcity_node.uplink.probe import Question
from pqcity_server import move
from pqcity_server.control import examinations
from pqcity_server.control.authority import Authority


def announce(server, url, *broker):
    """As the command does, beside the running server."""
    made = move.announce(Authority(server.folder, server.clocks.system), server.db, url, *broker)
    server.upkeep()
    return made


def visit(node, address, server, silent=False):
    """The node tries `address`, at which `server` answers. Returns whether it changed over."""
    question, known = Question(node.credentials), node.credentials.membership
    present = addresses.Situation(silent, node.session.receipted()[0])
    with suppress(Refused):
        terms = question.terms(server.exchange(question.frame()))
        if addresses.should_change(known, node.config, address, terms, present):
            addresses.change_to(node.credentials, address, terms)
            node.sender.start_over()
            node.server = server
            return True
    return False


class Examined:
    """Gives a node an examiner, and a log that holds only what the test writes."""

    def __init__(self, node, doctor=()):
        self.node, self.recent, self.server_sources = node, RecentLog(), ()
        exchange = node.session.examination
        self.examiner = Examiner(node.credentials, exchange, self._settings, self.recent, doctor)

    def _settings(self):
        return InForce(self.node.config, {}, self.server_sources)

    def log(self, text):
        self.recent.handle(logging.makeLogRecord({"msg": text}))

    def tick(self):
        self.examiner.tick(self.node.now)


def ask(server, name, subject="logs", lines=100):
    return examinations.ask(server.authority, server.db, name, Subject(subject), lines)


def reply_to(server, asked):
    return examinations.take_reply(server.authority, server.db, asked)
