"""The settings in force: the node's own, and the server's wherever the node sets none.

The server's settings apply whole or not at all. Its sources run beside the node's own, and are
never mixed with them key by key, so a password in node.toml cannot follow a URL of the server's.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.settings import Settings, read_settings
from pqcity_core.protocol.sync import MAX_REFUSAL_CHARACTERS
from pqcity_crypto import CryptoError

from ..inputs.threads import check_names
from ..inputs.types import Input
from ..uplink.credentials import Credentials, membership_path
from . import checks, saved
from .config import FILE, NodeConfig
from .saved import Saved

SERVER = "the server"
PAIR = ("kem", "signature")


class Setting(NamedTuple):
    key: str
    value: object  # for a source, its name
    origin: str


class InForce(NamedTuple):
    config: NodeConfig
    origins: dict[str, str]  # of each key that is set
    server_sources: Sequence[Input] = ()
    refusal: str | None = None  # why the server's latest settings are not in force
    overridden: tuple[str, ...] = ()  # the server's keys to which the node gives another value

    def describe(self, folder: Path) -> list[Setting]:
        """Those that a server may set and that are not at their default. Holds no secret."""
        keys = [
            key for key in Settings.__struct_fields__ if key in self.origins.keys() - {"source"}
        ]
        return [Setting(key, getattr(self.config, key), self.origins[key]) for key in keys] + [
            Setting("source", source.open(folder).name, self._origin(source))
            for source in self.config.source
        ]

    def _origin(self, source: Input) -> str:
        return SERVER if source in self.server_sources else self.origins.get("source", FILE)


def as_saved(folder: Path, own: NodeConfig) -> InForce:
    """What a node that started in `folder` would run with."""
    if not membership_path(folder).exists():
        return InForce(own, own.origins)
    known = Credentials(folder).membership
    return merge(folder, known.url, own, saved.load(saved.settings_path(folder, known.invite)))


def merge(
    folder: Path,
    server_url: str,
    own: NodeConfig,
    kept: Saved,
    apply: Callable[[NodeConfig], None] = lambda config: None,
) -> InForce:
    """Takes the first that works of the server's latest settings, its last good ones, those
    without their pair, and none. `apply` must change nothing if it raises. What it raises for the
    node's own settings alone is passed on."""
    refusal = None
    tries = [(kept.latest, ()), (kept.last_good, ()), (kept.last_good, PAIR)] if kept.latest else []
    if tries and not own.remote_settings:
        refusal, tries = f"Its {FILE} has remote_settings = false.", []
    for text, left_out in tries:
        try:
            settings = structs.replace(read_settings(text), **dict.fromkeys(left_out))
            found = combine(folder, server_url, own, settings, kept.not_accepted)
            apply(found.config)
            return found._replace(refusal=refusal)
        except (PqcityError, CryptoError, OSError) as error:
            refusal = refusal or str(error)[:MAX_REFUSAL_CHARACTERS]
        except Exception as error:  # or settings that are on the card would stop every start
            refusal = refusal or f"The settings cannot be applied ({type(error).__name__})."
    apply(own)
    return InForce(own, own.origins, refusal=refusal)


def combine(
    folder: Path, server_url: str, own: NodeConfig, settings: Settings, not_accepted: Sequence[str]
) -> InForce:
    """Raises `PqcityError` if the node does not accept `settings`."""
    given = settings.for_node()
    values = {key: value for key, value in given.items() if key not in own.origins}
    for key in PAIR:
        if key in values:
            checks.check_algorithm(values[key], own, not_accepted)
    added = checks.checked_sources(settings.source or [], own, server_url)
    names = [source.open(folder).name for source in added]
    check_names(names)
    taken = {source.open(folder).name for source in own.source if added}
    added = [source for source, name in zip(added, names, strict=True) if name not in taken]
    config = structs.replace(own, **values | {"source": own.source + added})
    overridden = [key for key in given if key != "source" and getattr(config, key) != given[key]]
    overridden += ["source"] * bool(taken.intersection(names))
    origins = dict.fromkeys(values, SERVER) | own.origins
    return InForce(config, origins, added, overridden=tuple(overridden))
