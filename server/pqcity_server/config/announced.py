"""The address that `server move` last announced.

It lies among the keys, where whoever can write to the database cannot change it.
"""

from pathlib import Path

from msgspec import DecodeError, Struct, json

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import Announcement

FILE = "keys/address.json"


class Announced(Struct, frozen=True):
    announcement: Announcement
    address: str  # as `ServerConfig.address` will have it
    has_new_certificate: bool = False

    def is_news(self, enrolled_at: str | None) -> bool:
        """For a node that holds no announcement. One that enrolled at this address is not told,
        since its token may name a gateway."""
        return self.has_new_certificate or enrolled_at != self.address


def load(folder: Path) -> Announced | None:
    try:
        return json.decode((folder / FILE).read_bytes(), type=Announced)
    except FileNotFoundError:
        return None
    except (DecodeError, UnicodeDecodeError):
        raise PqcityError(
            f"{folder / FILE} is damaged. Run `pqcity server move URL` again."
        ) from None
