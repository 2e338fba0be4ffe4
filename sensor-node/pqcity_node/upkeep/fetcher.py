"""Fetches one offered release into the staging folder: its manifest and, once that is verified,
the files that differ from the version that runs. It is loaded only when there is an offer.

The node's loop only seals and opens frames. Hashing, unpacking and writing are on a thread, and no
piece is asked for while that works.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pqcity_core.protocol.pieces import MANIFEST
from pqcity_core.protocol.release import MAX_SIGNED_BYTES, File, Manifest, ReleaseRefused
from pqcity_core.protocol.update_report import UpdateOffer

from ..uplink.download import Download
from ..uplink.session import Session
from .versions.staging import Staging, check_room


class Fetcher:
    def __init__(
        self,
        folder: Path,
        staging: Staging,
        session: Session,
        offer: UpdateOffer,
        wake: Callable[[], None],
    ) -> None:
        """`staging` holds nothing of another release. `wake` is called on the other thread."""
        self._folder, self._staging, self._offer, self._wake = folder, staging, offer, wake
        self._download = Download(session, offer.release)
        self._signed = bytearray()  # until it is whole
        self._manifest: Manifest | None = None
        self._missing, self._offset = deque[File](), 0
        self._is_resumed = False  # whether an earlier run wrote some of the first missing file
        self._thread = ThreadPoolExecutor(1, "update")
        self.work: Future[None] | None = None
        self._start(self._resume)

    @property
    def staged(self) -> Manifest | None:
        """Once all its files are there."""
        return None if self.work or self._missing else self._manifest

    def poll(self, now: float, largest_frame: int) -> list[bytes]:
        """Raises `ReleaseRefused` or `OSError` if the release cannot be taken."""
        if work := self.work:
            if not work.done():
                return []
            self.work = None
            work.result()
        if not self._manifest:
            wanted = [(MANIFEST, MAX_SIGNED_BYTES)]
            return self._download.ask(wanted, len(self._signed), largest_frame, now)
        if not self._missing:
            return []
        files = ((file.hash, file.packed_size) for file in self._missing)
        return self._download.ask(files, self._offset, largest_frame, now)

    def receive(self, frame: bytes, now: float) -> None:
        if parts := self._download.receive(frame, now):
            self._start(lambda: self._add_files(parts) if self._manifest else self._add(parts[0]))

    def close(self) -> None:
        """Waits until the staging folder is left alone."""
        self._thread.shutdown()

    def _start(self, job: Callable[[], None]) -> None:
        self.work = self._thread.submit(job)
        self.work.add_done_callback(lambda _: self._wake())

    def _resume(self) -> None:
        """If what is kept does not serve, the manifest is fetched again, and decides."""
        with suppress(ReleaseRefused):
            if signed := self._staging.signed():
                self._begin(signed)

    def _add(self, part_of_manifest: bytes) -> None:
        self._signed += part_of_manifest
        if not part_of_manifest or len(self._signed) > MAX_SIGNED_BYTES:
            self._begin(bytes(self._signed))
            self._signed.clear()

    def _begin(self, signed: bytes) -> None:
        manifest, missing = self._staging.begin(signed)
        if manifest.version != self._offer.version:
            raise ReleaseRefused(
                f"The release is {manifest.version}, but was offered as {self._offer.version}."
            )
        self._manifest, self._missing = manifest, deque(missing)
        self._look_at_next()

    def _look_at_next(self) -> None:
        self._offset = self._staging.offset(self._missing[0]) if self._missing else 0
        self._is_resumed = self._offset > 0

    def _add_files(self, parts: list[bytes]) -> None:
        """Each part after the first is from its file's start."""
        check_room(self._folder, 0)
        for part in parts:
            if not self._add_to_first(part):
                return
            self._missing.popleft()
            self._look_at_next()
            if self._offset or not self._missing:
                return

    def _add_to_first(self, part: bytes) -> bool:
        """Whether the file is then complete."""
        file = self._missing[0]
        if not part:
            raise ReleaseRefused(f"The release was altered: it lacks all or part of {file.path}.")
        self._offset += len(part)
        try:
            return self._staging.add(file, part)
        except ReleaseRefused:
            if not self._is_resumed:
                raise
            self._look_at_next()  # a power cut may have spoilt its start, so it is fetched afresh
            return False
