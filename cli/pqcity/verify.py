"""`pqcity verify`: checks a proof, with no server and no network."""

import json
import logging
import re
from typing import BinaryIO

import click

from pqcity_core.errors import PqcityError


@click.command()
@click.argument("proof", type=click.File("rb"))
@click.option(
    "--root", required=True, metavar="FINGERPRINT", help="As `pqcity server fingerprint` prints it."
)
def verify(proof: BinaryIO, root: str) -> None:
    """Check a proof of one reading, and print what it proves."""
    import pqcity_crypto as crypto
    from pqcity_core.protocol.limits import MAX_PROOF_BYTES
    from pqcity_core.protocol.proof import Unproved, verify

    digits = re.sub(r"[\s:]", "", root)
    if not re.fullmatch("[0-9a-fA-F]{64}", digits):
        raise PqcityError("--root takes all 64 hexadecimal digits of `pqcity server fingerprint`.")
    try:
        node, algorithm, reading = verify(proof.read(MAX_PROOF_BYTES + 1), bytes.fromhex(digits))
    except Unproved as error:
        raise PqcityError(f"{proof.name} proves nothing: {error}.") from None
    if (status := crypto.algorithm(algorithm).status) in ("classical", "broken"):
        logging.getLogger(__name__).warning(
            "the node signed with %s, which is %s", algorithm, status
        )
    # As ASCII JSON, so that nothing a node wrote can pass for a line of ours or steer a terminal.
    proved = {
        "node": node,
        "source": reading.source,
        "series": reading.series,
        "json": reading.body.decode(errors="backslashreplace"),
        "signature": algorithm,
        "epoch": reading.epoch,
        "sequence": reading.sequence,
        "position": reading.position,
    }
    click.echo(json.dumps(proved, indent=2))
