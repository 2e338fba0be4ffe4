"""Releases are rolled out, some by a thief of the server. The helper keeps one, or goes back."""

from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from pqcity_node.upkeep.versions.layout import Stage
from pqcity_server.control.updates import orders
from pqcity_server.control.updates.shelf import path_of
from support.signed_release import new_key, write_release
from support.updating import alter_files

from .model import DAY

KEY, THIEFS_KEY = new_key(), new_key()
PROGRAM_BYTES = 10_000  # two pieces


class Releases:
    def start_releases(self):
        self.serial, self.genuine = 1, {}  # the program of each release that the city signed
        self.failed = set()  # each card and the serial that it returned from, since the last retry

    @rule(forgery=st.sampled_from([None, None, None, "key", "file"]), is_calm=st.booleans())
    def roll_out(self, forgery, is_calm):
        self.serial += 1
        self.failed.clear()  # a node remembers only its last attempt
        program, version = Random(self.serial).randbytes(PROGRAM_BYTES), f"2.0.{self.serial}"
        (path := path_of(self.server.folder, version, "arm64")).parent.mkdir(parents=True)
        write_release(path, THIEFS_KEY if forgery == "key" else KEY, self.serial, {"a": program})
        if forgery == "file":
            alter_files(path, lambda packed: packed.replace(program[:8], bytes(8)))
        elif not forgery:
            self.genuine[self.serial] = program
        with (self.server.folder / "server.toml").open("a") as toml:
            toml.write(f'\n[[node]]\nmatch = "pi"\nversion = "{version}"\n')
        self.server.restart()
        for beat in (True, False) * is_calm:
            self.calm(beat)

    @rule(stage=st.sampled_from([Stage.KEPT, Stage.RETURNED, Stage.POSTPONED]))
    def end_probation(self, stage):
        if wanted := self.node.updates.wanted:
            if stage is Stage.RETURNED and not self.imaged:
                self.failed.add((self.card.name, wanted.serial))
            self.node.conclude(stage, "It crashed.")
            self.start_node()
            self.calm(beat=True)
            self.calm(beat=False)

    @rule()
    def retry(self):
        self.failed.clear()
        orders.resume(self.server.db, f"2.0.{self.serial}", ["pi"])

    @invariant()
    def only_what_the_city_signed_may_run(self):
        if wanted := self.node.updates.wanted:
            assert self.node.staged() == {self.genuine.get(wanted.serial)}, "a forgery would run"
            has_failed = (self.card.name, wanted.serial) in self.failed and not self.imaged
            assert not has_failed, "a release that failed is tried again unasked"

    def release_is_taken(self):
        """Whatever has befallen earlier roll-outs, the next one ends with the node updated."""
        if self.serial == 1:
            return
        self.wait(DAY)  # in which the node earns further attempts
        self.roll_out(None, is_calm=False)
        for _ in range(3):
            self.drain()
            self.only_what_the_city_signed_may_run()
            self.end_probation(Stage.KEPT)
        query = "SELECT update_state, update_reason FROM nodes WHERE node = 'pi'"
        assert (state := self.server.db.row(query)) == ("updated", None), state
