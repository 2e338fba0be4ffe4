"""`pqcity verify`: checks a proof, with no server and no network."""

import json
import logging
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from pqcity_core.errors import PqcityError

if TYPE_CHECKING:
    from pqcity_core.protocol.proof import Proved, ProvedReading

log = logging.getLogger(__name__)
_CSV = (
    "node",
    "source",
    "series",
    "name",
    "unit",
    "observation_id",
    "time",
    "value",
    "received",
    "revoked",
    "json",
    "published_value",
    "value_flag",
    "mark_reason",
    "gain",
    "offset",
    "valid_low",
    "valid_high",
)
NOT_COUNTERSIGNED = 3  # the exit status; 1 is for a file that proves nothing


class _NotCountersigned(click.ClickException):
    exit_code = NOT_COUNTERSIGNED


def _save_page(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None or context.resilient_parsing:
        return
    from pqcity_core.disk import files
    from pqcity_server.publish.web import built

    if missing := built.absence():
        raise PqcityError(missing)
    page = built.PROOF_PAGE.read_bytes()
    files.check_replaceable(path, page.partition(b" -->")[0])  # the comment that names it
    path.write_bytes(page)
    click.echo(path)
    context.exit()


@click.command()
@click.argument("proof", type=click.File("rb"))
@click.option(
    "--root", required=True, metavar="FINGERPRINT", help="As `pqcity server fingerprint` prints it."
)
@click.option("--format", type=click.Choice(["json", "csv"]), default="json", show_default=True)
@click.option("--csv", "format", flag_value="csv", help="The same as --format csv.")
@click.option(
    "--save-page",
    type=click.Path(dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_save_page,
    help="Only write the HTML file that checks proofs in a browser, offline.",
)
def verify(proof: BinaryIO, root: str, format: str) -> None:
    """Check a proof, and print what it proves.

    Exits 0 only if the server's root countersigned it, and 3 for a proof of format 1."""
    from pqcity_core.protocol.limits import MAX_PROOF_BYTES
    from pqcity_core.protocol.proof import Unproved, verify

    digits = re.sub(r"[\s:]", "", root)
    if not re.fullmatch("[0-9a-fA-F]{64}", digits):
        raise PqcityError("--root takes all 64 hexadecimal digits of `pqcity server fingerprint`.")
    try:
        proved = verify(proof.read(MAX_PROOF_BYTES + 1), bytes.fromhex(digits))
    except Unproved as error:
        raise PqcityError(f"{proof.name} proves nothing: {error}.") from None
    _warn(proved)
    _print(proved, format)
    if proved.countersigned is None:
        raise _NotCountersigned(
            f"{proof.name} is of format 1, which lacks the server's countersignature. It shows "
            "that the node's card signed this reading, but not that the server accepted it, nor "
            "that the card had not been stolen or revoked. Ask for a new proof from "
            "`pqcity server prove`."
        )


def _print(proved: "Proved", format: str) -> None:
    from pqcity_core.tabular import write_csv

    readings = sorted((_reading(proved.node, each) for each in proved.readings), key=_in_time)
    if flagged := sum(each["value_flag"] not in (None, "no_data") for each in readings):
        log.warning(
            "the server has calibrated or invalidated %s of the readings: `value` is what the node "
            "signed, and `published_value` what the server makes of it",
            f"{flagged:,}",
        )
    if format == "csv":
        rows = (tuple(each[column] for column in _CSV) for each in readings)
        write_csv(click.open_file("-", "w", encoding="utf-8"), _CSV, rows)
        if proved.selection and not proved.selection.gaps:
            log.info("the range is shown to be complete as of %s", _time(proved.selection.as_of))
        names = (name for names in proved.algorithms().values() for name in names)
        log.info("it rests on %s", ", ".join(dict.fromkeys(names)))
        return
    whole: dict[str, object] = {
        "countersigned": _time(proved.countersigned),
        "algorithms": proved.algorithms(),
        "readings": readings,
    }
    if chosen := proved.selection:
        asked = {"node": proved.node, "source": chosen.source, "series": chosen.series}
        ends = {"since": _time(chosen.since), "until": _time(chosen.until)}
        complete = {"complete": not chosen.gaps, "as_of": _time(chosen.as_of), "gaps": chosen.gaps}
        result = asked | ends | complete | whole
    else:
        result = readings[0] | whole
    # As ASCII JSON, so that nothing a node wrote can pass for a line of ours or steer a terminal.
    click.echo(json.dumps(result, indent=2))


def _warn(proved: "Proved") -> None:
    import pqcity_crypto as crypto

    for algorithm in sorted({each.algorithm for each in proved.readings}):
        if (status := crypto.algorithm(algorithm).status) in ("classical", "broken"):
            log.warning("the node signed with %s, which is %s", algorithm, status)
    if revoked := [each.revoked for each in proved.readings if each.revoked is not None]:
        log.warning("the card that sent this was revoked or replaced at %s", _time(min(revoked)))
    for gap in proved.selection.gaps if proved.selection else ():
        log.warning("the range is not shown to be complete: %s", ascii(gap)[1:-1])


def _reading(node: str, proved: "ProvedReading") -> dict[str, object]:
    from pqcity_core.observation import interpret

    leaf, facts = proved.leaf, interpret(proved.leaf.body)
    over = proved.overlay.at(facts.time)
    value, flag = over.judge(facts.value, proved.no_data)
    return {
        "node": node,
        "source": leaf.source,
        "series": leaf.series,
        "name": proved.name,
        "unit": proved.unit,
        "observation_id": facts.key,
        "time": _time(facts.time),
        "value": facts.value,
        "json": leaf.body.decode(errors="backslashreplace"),
        "received": _time(proved.received),
        "revoked": _time(proved.revoked),
        "signature": proved.algorithm,
        "epoch": leaf.epoch,
        "sequence": leaf.sequence,
        "position": leaf.position,
        "published_value": value,
        "value_flag": flag,
        "mark_reason": over.reason,
        "gain": over.gain,
        "offset": None if over.gain is None else over.offset,
        "valid_low": over.valid_low,
        "valid_high": over.valid_high,
    }


def _in_time(reading: dict[str, object]) -> str:
    return str(reading["time"]).removesuffix("Z")


def _time(seconds: float | None) -> str | None:
    from pqcity_core.tabular import timestamp

    return timestamp(seconds) if seconds is not None and math.isfinite(seconds) else None
