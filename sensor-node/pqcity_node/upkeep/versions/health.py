"""What a running service tells the helper, and whether a new version does as well as the old.

One version answers and another asks, so `Health` may only gain optional fields. The helper believes
it only to choose between two versions that the release key has signed.
"""

from typing import Annotated

from msgspec import Meta, Struct

MAX_BYTES = 1_000_000  # as JSON
# Errors: readings wait for the clock, or the fleet's default pair is not under `allow`.
NO_VERSIONS_FAULT = {"clock", "allow"}


class Health(Struct, frozen=True):
    serial: int  # of the version that runs
    process: int
    request: Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,32}\Z")] = ""  # if it wants to switch
    wanted: int = 0  # the serial of that release
    # All since the process began.
    has_receipt: bool = False  # for readings or, with none waiting, for a heartbeat
    rejected: int = 0  # batches
    link_problem: str = ""
    errors: dict[str, str] = {}  # as a heartbeat has them
    sources: list[str] = []
    idle: dict[str, float] = {}  # seconds since each source's last reading
    steady: list[str] = []  # sources that would give a reading in any half of that probation
    changed: list[str] = []  # sources that a change of settings has edited or removed


def regression(before: Health, after: Health, probation: float) -> str | None:
    """In what the new version does worse than the old one did. None if in nothing."""
    if not after.has_receipt:
        return f"It got no receipt from the server. {after.link_problem}".strip()
    if after.rejected and not before.rejected:
        return "The server rejected its readings."
    # A source that the settings have added, edited or removed meanwhile cannot be compared.
    changed = ({*after.sources} - {*before.sources}) | {*after.changed}
    for name in sorted(after.errors.keys() - before.errors.keys() - changed - NO_VERSIONS_FAULT):
        if name.rpartition(" (")[0] not in changed:  # as in "well (series)"
            return f"{name} worked before, and failed: {after.errors[name]}"
    for name in sorted({*before.sources} - {*after.sources} - changed):
        return f"It did not run the source {name}."
    unchanged = {*before.sources} - changed
    for name in before.steady:
        # Readings may go by another name than their source's, as a file's do.
        if after.changed and unchanged.isdisjoint((name, name.rpartition("#")[0])):
            continue
        if after.idle.get(name, probation) > probation / 2:
            return f"{name} gave readings before, and stopped."
    return None
