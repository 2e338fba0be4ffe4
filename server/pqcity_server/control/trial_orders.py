"""Who is asked for a trial: the nodes that an operator chooses, and a few after each swap."""

from collections.abc import Collection, Iterable

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import MAX_TRIAL_PAIRS
from pqcity_core.protocol.sync import Sync
from pqcity_core.protocol.trial import Pair, message_cost, setup_cost

from ..store import Database, nodes, trials
from ..store.trials import Invitation, Plan
from .authority import Authority
from .kem import DAY

PAYLOAD_BYTES = 1000
SWAP_MESSAGES = 20
SWAP_NODES = 3  # a day, for the same two pairs on the same kind of device
PUSH_SECONDS = 60  # in which a node on MQTT must answer
STALL_SECONDS = 600  # for each further step, since its telemetry goes first
LONGEST_WAIT = DAY
_NOT_ASKED = {
    "revoked": "It is revoked.",
    "retired": "It is retired.",
    "enrolled": "It has never run.",
    "silent": "It is silent.",
}
_NO_ANSWER = "It did not answer in time. It may be off or out of reach, or have a backlog to send."
_UNFINISHED = "It did not finish in time."
_OLD_RELEASE = "Its release of pqcity runs no trials. Upgrade it."


def start(authority: Authority, db: Database, names: Collection[str], plan: Plan) -> int:
    """Returns the trial's id. A node that cannot take part has its cause at once."""
    if len(plan.pairs) > MAX_TRIAL_PAIRS:
        raise PqcityError(f"A trial takes at most {MAX_TRIAL_PAIRS} pairs. Make two of it.")
    for name in (name for pair in plan.pairs for name in pair if name not in authority.accepts):
        if not (row := crypto.algorithm(name)).available:
            raise PqcityError(f"{name} is not installed on the server: {row.remedy}")
        raise PqcityError(
            f"The server does not accept {name}. Name it under `allow` in server.toml."
        )
    with db.transaction():
        nodes.lock(db, names)
        now = authority.clock.now()
        invited = [invitation(db, name, now, _OLD_RELEASE) for name in names]
        nodes.ask_to_sync(db, [each.node for each in invited if each.due])
        return trials.add(db, plan, invited, now, authority.clock.stamp())


def stop(db: Database, parts: Iterable[trials.Part]) -> None:
    """Ends those that are open. Their nodes hear of it in their next answer."""
    if open_parts := [part for part in parts if part.due]:
        with db.transaction():
            nodes.lock(db, {part.name for part in open_parts})
            for part in open_parts:
                trials.end(db, part, _UNFINISHED if part.key_id else _NO_ANSWER)


def follow_swap(authority: Authority, db: Database, node: int, identity: bytes, sync: Sync) -> None:
    """Inside the transaction that grants `sync`.

    A new card passes through the built-in pair on its way to the fleet's. That is no swap: it
    either lacks its settings meanwhile, or sends nothing under that pair."""
    if sync.settings != authority.fleet_settings.wanted(sync.node).version:
        return
    new = Pair(sync.kem, sync.signing_key.algorithm)
    old = nodes.replace_pair(db, node, identity, new)
    if not old or old == new or not (latest := trials.latest_batch(db, node)) or latest.pair != old:
        return
    pairs = [pair for pair in (old, new) if all(name in authority.accepts for name in pair)]
    cost = sum(setup_cost(p) + SWAP_MESSAGES * message_cost(p, PAYLOAD_BYTES) for p in pairs)
    swap, now = " | ".join([*sorted(map(str, pairs)), sync.device]), authority.clock.now()
    if cost <= (sync.trial_bytes or 0) and trials.count(db, swap, now - DAY, now) < SWAP_NODES:
        plan = Plan(pairs, SWAP_MESSAGES, PAYLOAD_BYTES, swap)
        invited = [Invitation(node, now + STALL_SECONDS)]
        trials.add(db, plan, invited, now, authority.clock.stamp())


def invitation(db: Database, name: str, now: float, too_old: str) -> Invitation:
    """By when the node should hear of a request, or why it cannot be asked."""
    id, state, refusal, trial_bytes, interval = trials.candidate(db, name)
    if refusal and state != "revoked":
        return Invitation(id, None, f"The server refuses it: {refusal}.")
    if state in _NOT_ASKED or trial_bytes is None:
        return Invitation(id, None, _NOT_ASKED.get(state, too_old))
    latest = trials.latest_batch(db, id)
    next_frame = 0 if latest and latest.transport == "mqtt" else 1.1 * (interval or 900)
    return Invitation(id, now + min(PUSH_SECONDS + next_frame, LONGEST_WAIT / 2))
