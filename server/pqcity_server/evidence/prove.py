"""`server prove`: gathers the proof of one reading."""

from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import decode
from pqcity_core.protocol.message import Header
from pqcity_core.protocol.proof import Branch, Proof, Unproved, verify

from .. import registry
from ..db import Database
from ..recovery.tables import snapshot
from .evidence import ILL_FORMED, Evidence

SHOWN = 5


def find_reading(
    folder: Path, node: str, observation: str, source: str | None = None, series: str | None = None
) -> int:
    """The id of the current version."""
    given = {"node": node, "observation_id": observation, "source": source, "series": series}
    wanted = {column: value for column, value in given.items() if value is not None}
    with registry.open_database(folder, read_only=True) as db:
        where = " AND ".join(f"{column} = ?" for column in wanted)
        query = f"SELECT id, source, series FROM readings WHERE {where} ORDER BY id LIMIT {SHOWN}"
        rows = db.rows(query, *wanted.values())
    if not rows:
        raise PqcityError(f"{node!r} has no such observation. Look in the `readings` view.")
    if len(rows) > 1:
        found = "; ".join(f"id {id} in source {o!r}, series {s!r}" for id, o, s in rows)
        raise PqcityError(f"Several readings match ({found}). Add --source or --series.")
    return int(rows[0][0])


def prove(folder: Path, id: int) -> bytes:
    """Of any version of a reading. A proof that would not verify is never handed out."""
    with registry.open_database(folder, read_only=True) as db, snapshot(db):
        evidence = Evidence(folder, db)
        try:
            proof = bytes(_gather(db, evidence, id))
            verify(proof, evidence.roots[-1].key.fingerprint)
        except (Unproved, IndexError, *ILL_FORMED) as error:
            why = error if isinstance(error, Unproved) else "its batch is ill-formed"
            raise PqcityError(
                f"Reading {id} cannot be proved: {why}. Run `pqcity server audit`."
            ) from None
    return proof


def _gather(db: Database, evidence: Evidence, id: int) -> Proof:
    if not db.row("SELECT 1 FROM reading WHERE id = ?", id):
        raise PqcityError(f"No reading has the id {id}. Take it from the `readings` view.")
    frame, checkpoint = evidence.frame_of(id), None
    if not evidence.signed(frame):
        raise PqcityError(
            f"Reading {id} came on a channel and is not yet proved. Try again after its node's "
            "next checkpoint."
        )
    reading = Branch.of(evidence.batch(frame).leaves(), id - frame.first)
    if not frame.seal and (record := frame.checkpoint) is not None:
        frame = evidence.frame_of(record)
        checkpoint = Branch.of(evidence.batch(frame).leaves(), record - frame.first)
    assert frame.seal
    pedigree = evidence.pedigree(frame.node, decode(frame.seal.header, Header).signing_key)
    return Proof(evidence.roots, pedigree, frame.seal, checkpoint, reading)
