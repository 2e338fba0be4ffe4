"""The server changes its address, and asks for the node's log. Every address leads to it."""

from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_core.errors import PqcityError
from pqcity_node.uplink import addresses
from support.remote import Examined, announce, ask, reply_to, visit

URLS = ["http://a.example", "http://b.example"]  # never dialled
LOGGED = "a line of the node's log"


class Remote:
    has_moved = False

    def start_examiner(self):
        self.examined = Examined(self.node)
        self.examined.log(LOGGED)

    @rule(url=st.sampled_from(URLS))
    def announce_move(self, url):
        announce(self.server, url)
        self.has_moved = True

    @rule(back=st.booleans(), silent=st.booleans())
    def try_another_address(self, back, silent):
        known = self.node.credentials.membership
        if address := known.earlier[-1] if back and known.earlier else addresses.awaited(known):
            visit(self.node, address, self.server, silent)

    @rule()
    def ask_for_the_log(self):
        with suppress(PqcityError):  # it is revoked, silent or new
            ask(self.server, "pi")

    def a_move_is_followed(self):
        """Whatever was announced, restored or misdated before."""
        if self.has_moved:
            announce(self.server, url := "http://last.example")
            self.drain()
            self.try_another_address(back=False, silent=False)
            self.drain()
            assert self.node.credentials.membership.url == url, "the node is left behind"

    def the_log_can_be_read(self):
        if self.server.count("examination"):
            asked = ask(self.server, "pi")
            self.drain()
            reply = reply_to(self.server, asked)
            assert reply and reply.lines[0].endswith(LOGGED), "the node does not answer"
