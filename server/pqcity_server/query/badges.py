"""The badges of nodes and series. The pages draw these, and the search finds their words."""

from collections.abc import Iterator
from typing import NamedTuple

from ..store.updates import State
from .nodes import Node
from .series import Series
from .troubles import Trouble

_UPDATE_TONES: dict[str, str] = {
    State.UPDATED: "good",
    State.RETURNED: "danger",
    State.REFUSED: "danger",
    State.NO_RELEASE: "warning",
    State.NO_KEY: "warning",
    State.UNABLE: "warning",
}


class Badge(NamedTuple):
    text: str
    tone: str = "plain"  # or good, warning, danger, over, or the name of a state


def of(item: Node | Series) -> Iterator[Badge]:
    yield Badge(item.state, item.state)
    if item.troubles:
        by_kind = {each.kind: each for each in item.troubles if each.label != item.state}
        yield from map(of_trouble, by_kind.values())
        if any(each.muted for each in item.troubles):
            yield Badge("muted")
    if isinstance(item, Node):
        yield from of_node(item)


def of_node(node: Node) -> Iterator[Badge]:
    """How far it has followed `server.toml`. Refused settings are a trouble."""
    if node.settings == "pending":
        yield Badge("settings pending", "warning")
    elif node.settings == "applied":
        yield Badge("settings applied")
    if node.settings_overridden:
        yield Badge(f"node.toml overrides {node.settings_overridden}", "warning")
    if node.update:
        yield Badge(node.update, _UPDATE_TONES.get(node.update_state or "", "plain"))


def of_trouble(trouble: Trouble) -> Badge:
    tone = "warning" if trouble.is_warning else "danger"
    return Badge(trouble.label, "over" if trouble.ended or trouble.muted else tone)


def words(item: Node | Series) -> Iterator[str]:
    """With the kinds of its troubles, as commands and metrics name them."""
    yield from (badge.text for badge in of(item))
    yield from (trouble.kind for trouble in item.troubles)
