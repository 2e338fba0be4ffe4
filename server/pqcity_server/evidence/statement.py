"""Gathers what a proof of some of one node's readings must hold. Only checked batches come here."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from pqcity_core.observation import interpret
from pqcity_core.overlay import Overlay, Stretch
from pqcity_core.protocol import merkle
from pqcity_core.protocol.batch import SALT_BYTES
from pqcity_core.protocol.checkpoint import member_hashes
from pqcity_core.protocol.keys import PublicKey
from pqcity_core.protocol.proof import Selection, Unproved, format2
from pqcity_core.protocol.proof.format2 import Excerpt, Group, Shown
from pqcity_core.protocol.records import Kind

from .. import config
from ..config.labels import Labels, OverlaySettings
from ..config.selection import Candidate
from ..control.ledger import Card
from ..control.roots import Roots
from ..store import marking
from ..store.overlays import stretches_of
from . import totals
from .stored import Evidence, StoredBatch

Wanted = Sequence[tuple[StoredBatch, list[int]]]  # batches, with the ids of their readings to show
Bodies = dict[tuple[str, str], list[bytes]]  # of the readings that are shown, by source and series
_SENT = """SELECT s.sent_no_data, s.mean_kind FROM series_info s JOIN source o ON o.id = s.source
    JOIN node n ON n.id = o.node WHERE n.name = ? AND o.name = ? AND s.series = ?"""


def countersigned(
    evidence: Evidence, node: str, wanted: Wanted, selection: Selection | None, now: float
) -> bytes:
    gather, groups = _Gather(evidence), dict[int | None, list[tuple[StoredBatch, list[int]]]]()
    for batch, ids in wanted:
        # One signature on a checkpoint is smaller than those of several messages.
        own = batch.checkpoint is None or (batch.seal and len(wanted) == 1)
        groups.setdefault(None if own else batch.checkpoint, []).append((batch, ids))
    gathered = [gather.group(checkpoint, batches) for checkpoint, batches in groups.items()]
    shown: Bodies = {}
    for excerpt in (each for group in gathered for each in group.batches):
        for record in excerpt.records:
            shown.setdefault((excerpt.source, record.series), []).append(record.body)
    cards = [format2.Card(identity, card.revoked) for card, identity in gather.cards]
    names = list(_names(evidence, node, shown))
    roots = Roots(evidence.folder)
    branch_roots = sorted(roots.ids - {root.key.id for root in roots.chain})
    statement = format2.Statement(
        node, now, selection, cards, list(gather.keys.values()), names, gathered, branch_roots
    )
    return format2.countersign(statement, roots.chain, roots.signer)


class _Gather:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.cards: list[tuple[Card, PublicKey]] = []
        self.keys: dict[bytes, format2.EndorsedKey] = {}

    def group(self, checkpoint: int | None, wanted: Wanted) -> Group:
        excerpts = [self._excerpt(b, ids, sealed=checkpoint is None) for b, ids in wanted]
        if checkpoint is None:
            return Group(None, excerpts)
        signed = self._evidence.batch_of(checkpoint)
        members = self._evidence.members(signed.node, checkpoint)
        group = Group(self._excerpt(signed, [checkpoint], sealed=True), excerpts)
        if group.checkpoint and group.checkpoint.records[0].kind == Kind.CHAINED_CHECKPOINT:
            group.path = merkle.path(
                member_hashes(members), [members[b.batch_id] for b, _ in wanted]
            )
        return group

    def _excerpt(self, stored: StoredBatch, ids: list[int], *, sealed: bool) -> Excerpt:
        (batch, hashes), positions = self._evidence.whole(stored), [id - stored.first for id in ids]
        salts, shown = batch.salts(), []
        for at in positions:
            salt, record = salts[SALT_BYTES * at : SALT_BYTES * (at + 1)], batch.records[at]
            shown.append(Shown(at, salt, record.kind, record.series, record.body))
        if sealed:
            card, identity, sync, endorsement, key = self._evidence.signer_of(stored)
            self.keys[key.id] = format2.EndorsedKey(self._index(card, identity), sync, endorsement)
        return Excerpt(
            batch.source,
            batch.epoch,
            batch.sequence,
            len(hashes),
            round(stored.time, 3),
            self._index(self._evidence.accepted_from(stored)),
            shown,
            merkle.path(hashes, positions),
            stored.seal if sealed else None,
        )

    def _index(self, card: Card, identity: PublicKey | None = None) -> int:
        """A card stands once for each identity that is needed. With none given, any will do."""
        for at, (listed, key) in enumerate(self.cards):
            if listed is card and identity in (None, key):
                return at
        self.cards.append((card, identity or card.identity))
        return len(self.cards) - 1


def _names(evidence: Evidence, node: str, shown: Bodies) -> Iterable[format2.SeriesName]:
    """What lies over a series comes from `server.toml` and the ledger, and not from the tables."""
    labels = Labels(config.load(evidence.folder), evidence.ledger.cards)
    rows = evidence.db.rows(f"{totals.SERIES} WHERE n.name = ?", node)
    candidates = [Candidate(at, *row[:4]) for at, row in enumerate(rows)]
    labelled, laid = labels.of(candidates), labels.overlay_settings(candidates)
    marks = evidence.ledger.marks_by_node().get(node, [])
    for at, row in enumerate(rows):
        if (place := row[1:3]) in shown:
            if not totals.is_named_by_node(evidence, row):
                raise Unproved(f"the name or unit of series {row[2]!r} has been edited")
            given = labelled[at]
            no_data, kind = evidence.db.rows(_SENT, node, *place)[0]
            pieces = marking.in_force(marks, candidates[at])
            stretches = stretches_of(
                laid.get(at, OverlaySettings()), pieces, wraps=kind == "vector"
            )
            yield format2.SeriesName(
                *place,
                given.name or row[3],
                given.unit or row[4],
                no_data if given.no_data is None else given.no_data,
                _over(evidence, Overlay(stretches), shown[place]) if stretches else [],
            )


def _over(evidence: Evidence, overlay: Overlay, bodies: list[bytes]) -> list[Stretch]:
    """Only those that lie over these readings, so that a proof tells of no other mark."""
    used, marks = {overlay.at(interpret(body).time) for body in bodies}, evidence.ledger.marks
    return [
        structs.replace(each, reason=marks[each.mark].reason) if each.mark else each
        for each in overlay.stretches
        if each in used
    ]
