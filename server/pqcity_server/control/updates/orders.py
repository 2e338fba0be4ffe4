"""What `server update` does to the shelf and to a roll-out, beside a running server."""

import filecmp
import shutil
from collections.abc import Container
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pqcity_core.disk import files
from pqcity_core.disk.release_file import ReleaseFile
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.release import Verified

from ...store import Database, updates
from ...store.updates import Place, State
from .shelf import FOLDER, path_of, read_shelf


class Resumed(NamedTuple):
    was_stopped: bool
    passed_over: list[str]  # unwell nodes, which then count neither for the release nor against it
    retried: list[str]


def add(folder: Path, path: Path) -> tuple[Verified, bool]:
    """With whether it is new. The server pins no release key, so it checks only that the release
    is whole and signed."""
    with closing(ReleaseFile(path)) as release:
        verified = release.check()
    version, architecture = verified.manifest.version, verified.manifest.architecture
    if not (shelved := path_of(folder, version, architecture)).exists():
        files.write(shelved, path.read_bytes())
        return verified, True
    if not filecmp.cmp(path, shelved, shallow=False):
        raise PqcityError(
            f"The server has a different release {version} for {architecture}. Give this one "
            f"another version, or first run `pqcity server update remove {version}`."
        )
    return verified, False


def remove(folder: Path, db: Database, version: str) -> None:
    """Nodes that run it keep it."""
    require_version(folder, version)
    shutil.rmtree(folder / FOLDER / version)
    updates.lift_stop(db, version)


def resume(db: Database, version: str, retry: Container[str] = ()) -> Resumed:
    """Those of the nodes in `retry` that have failed are offered the release again, and first."""
    with db.transaction(alone=True):
        done, places = Resumed(updates.lift_stop(db, version), [], []), dict[int, Place]()
        for node in sorted(updates.load(db), key=lambda each: each.name):
            place, tried = node.place, node.report and node.report.offer
            if place.version != version:
                continue
            if place.state in (State.RETURNED, State.REFUSED) and tried and node.name in retry:
                places[node.id] = Place(version, State.WAITING, attempt=tried.attempt + 1, turns=-1)
                done.retried.append(node.name)
            elif node.has_switched and node.is_unwell:
                places[node.id] = place._replace(offered=None)
                done.passed_over.append(node.name)
        updates.set_places(db, places)
    return done


def require_version(folder: Path, version: str) -> None:
    if version not in (shelf := read_shelf(folder)):
        others = f"It has {', '.join(shelf)}." if shelf else "None has been added."
        raise PqcityError(f"The server has no release {version}. {others}")
