"""A batch's records as the outbox stores them: MessagePack in zstd, with a checksum."""

import zstandard

from pqcity_core.protocol.frames import Refused, decode, encode
from pqcity_core.protocol.records import Record, checked

ROW_BYTES = 100  # what a batch takes on disk beside its records and its source's name


class Packer:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def pack(self, source: str, records: list[Record]) -> tuple[bytes, int]:
        """The stored form, and the size of the batch on disk."""
        packed = self._compressor.compress(encode(records))
        return packed, len(packed) + len(source) + ROW_BYTES

    def unpack(self, packed: bytes) -> list[Record] | None:
        """None if the stored form is damaged."""
        try:
            return checked(decode(self._decompressor.decompress(packed), list[Record]))
        except (zstandard.ZstdError, Refused):
            return None
