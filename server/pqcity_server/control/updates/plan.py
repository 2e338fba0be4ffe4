"""The rules of a roll-out: each node's state, and whose turn it is. They write nothing.

A node that has its turn is at risk until it has run the release for `SOAK_SECONDS` and then synced,
and again whenever it is unwell. A few nodes may be at risk at first, and one more for each that is
healthy, so the waves double. Each architecture's release earns its own trust.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pqcity_core.protocol.update_report import FAILED, Stage

from ...query.words import count
from ...store.updates import SWITCHED, Checkup, NodeUpdate, Place, State, Stop
from .shelf import Shelf, Shelved

FIRST_WAVE, FIRST_SHARE = 3, 0.1  # the first wave has at most this many nodes, and this share
MAX_FETCHING = 50  # nodes at once, for each release
SOAK_SECONDS = 600
TURN_SECONDS = 2 * 3600  # after which a node that is still fetching lets others go first
NAMED = 3  # nodes in a trouble
_PENDING = State.WAITING, State.FETCHING
_STOPPED = "The roll-out has stopped."
_BY_HAND = "Install the package on it by hand."
_UNABLE = {
    Stage.NO_KEY.value: (State.NO_KEY, "It takes no update until a release key is pinned on it."),
    Stage.NO_PACKAGE.value: (State.UNABLE, "It does not run as the package's service."),
}
_UNDER_WAY = {Stage.FETCHING.value: State.FETCHING, Stage.READY.value: State.SWITCHING}

Troubles = dict[tuple[str, str], str]  # the cause, by kind and version


class Plan(NamedTuple):
    places: dict[int, Place]  # by node
    troubles: Troubles


def make_plan(
    fleet: Iterable[NodeUpdate],
    wanted: Callable[[str], str | None],
    shelf: Shelf,
    stops: Mapping[str, Stop],
    waited: Callable[[NodeUpdate], float],
) -> Plan:
    """`waited` gives the seconds since a node's turn began or, once it is updated, since then."""
    plan, by_release = Plan({}, {}), defaultdict[Shelved, list[NodeUpdate]](list)
    lacking = defaultdict[str, Counter[str]](Counter)
    for node in fleet:
        version = None if node.contact in ("revoked", "retired") else wanted(node.name)
        architecture = node.report.architecture if node.report else ""
        release = shelf.get(version or "", {}).get(architecture)
        plan.places[node.id] = place = _place(node, version, release, shelf)
        if version and place.state == State.NO_RELEASE:
            lacking[version][architecture] += 1
        elif release and place.state in (*_PENDING, *SWITCHED):
            by_release[release].append(node._replace(place=place))
    for release, members in by_release.items():
        _give_turns(plan, release, members, release.version in stops, waited)
    for version in stops.keys() & {place.version for place in plan.places.values()}:
        first, reason = stops[version]
        reason += "." if reason and not reason.endswith(".") else ""  # it may end in a traceback
        plan.troubles["rollout", version] = (
            f"The roll-out of {version} has stopped, since {first} returned to its earlier "
            f"version. {reason} {_go_on(version)}, or add `--retry` to try that node again. "
            "To call it off, take `version` out of server.toml."
        )
    for version, nodes in lacking.items():
        which = f" for {' or '.join(sorted(nodes)[:NAMED])}" * (version in shelf)
        plan.troubles["release", version] = (
            f"{count(nodes.total(), 'node')} should run {version}, but the server has no such "
            f"release{which}. Add it with `pqcity server update add FILE`."
        )
    return plan


def _place(node: NodeUpdate, version: str | None, release: Shelved | None, shelf: Shelf) -> Place:
    """With the node's state, and with its turn only if that still stands."""
    place = node.place
    if place.version != version:
        place = Place(version, attempt=place.attempt)
    if not version:
        return place
    state, reason = _state(node._replace(place=place), release, version in shelf)
    is_same_release = not release or place.offered == release.id
    if not (state in (*_PENDING, *SWITCHED) and is_same_release):
        place = place._replace(offered=None)
    checkup = place.checkup if state == State.UPDATED else Checkup.NOT_DUE
    return place._replace(state=state, reason=reason, checkup=checkup)


def _state(node: NodeUpdate, release: Shelved | None, is_added: bool) -> tuple[State, str | None]:
    report, place = node.report, node.place
    if node.contact == "enrolled":
        return State.WAITING, "It has not run yet."
    if not report:
        return State.UNABLE, f"Its release is too old to update itself. {_BY_HAND}"
    if report.version == place.version:
        return State.PROBATION if report.stage == Stage.PROBATION else State.UPDATED, None
    if report.stage in _UNABLE:
        return _UNABLE[report.stage]
    if not release:
        what = f" for {report.architecture}" * is_added
        return State.NO_RELEASE, f"The server has no release {place.version}{what}."
    if report.offer and report.offer.release == release.id:
        if report.stage in FAILED and report.offer.attempt >= place.attempt:
            return State(report.stage), report.reason or None
        if report.stage in _UNDER_WAY and place.offered == release.id:
            return _UNDER_WAY[report.stage], None
    return State.WAITING, None


def _give_turns(
    plan: Plan,
    release: Shelved,
    members: list[NodeUpdate],
    is_stopped: bool,
    waited: Callable[[NodeUpdate], float],
) -> None:
    switched = [each for each in members if each.has_switched]
    for node in switched:
        is_soaking = node.place.state == State.UPDATED and node.place.checkup == Checkup.NOT_DUE
        if is_soaking and waited(node) >= SOAK_SECONDS:
            plan.places[node.id] = node.place._replace(checkup=Checkup.ASKED)
        elif is_stopped and node.place.state == State.SWITCHING:
            plan.places[node.id] = node.place._replace(reason=_STOPPED)
    unwell = [each for each in switched if each.is_unwell]
    healthy = sum(each.place.checkup == Checkup.PASSED and not each.is_unwell for each in switched)
    first_wave = min(FIRST_WAVE, math.ceil(FIRST_SHARE * len(members)))
    room = 0 if is_stopped else first_wave + healthy - (len(switched) - healthy)
    pending = [each for each in members if each.place.state in _PENDING]
    has_turn = {n.id for n in pending if n.place.offered and waited(n) < TURN_SECONDS}
    queue = [each for each in pending if each.contact == "active"]
    queue.sort(key=lambda node: (node.id not in has_turn, node.place.turns, node.name))
    chosen = {each.id for each in queue[: max(0, min(room, MAX_FETCHING))]}
    for node in pending:
        place = node.place
        if node.id not in chosen:
            reason = place.reason or _why_it_waits(node, is_stopped)
            place = place._replace(state=State.WAITING, reason=reason, offered=None)
        elif node.id not in has_turn:
            turns, had_errors = place.turns + 1, int(node.has_errors)
            place = place._replace(offered=release.id, turns=turns, had_errors=had_errors)
        plan.places[node.id] = place
    if queue and not chosen and unwell and healthy + len(unwell) == len(switched):
        names = ", ".join(sorted(each.name for each in unwell)[:NAMED])
        others = f" and {count(len(unwell) - NAMED, 'other')}" * (len(unwell) > NAMED)
        plan.troubles["rollout", release.version] = (
            f"The roll-out of {release.version} waits for {names}{others}: silent, or with a "
            f"failing source, since the switch. {_go_on(release.version)}."
        )


def _why_it_waits(node: NodeUpdate, is_stopped: bool) -> str:
    if is_stopped:
        return _STOPPED
    return "Others go first." if node.contact == "active" else "It is offline."


def _go_on(version: str) -> str:
    return f"Run `pqcity server update resume {version}` to go on regardless"
