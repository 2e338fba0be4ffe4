"""Who is asking, and which routes answer them.

A route answers only those who may see everything, unless `@open_to` says otherwise. Whatever it
says, the route's data is held to the visitor's share by `Site.connect` and `Site.overview`.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from flask import current_app, g

from ...query.restricted import Share

F = TypeVar("F", bound=Callable[..., Any])


class Audience(IntEnum):
    """Each takes in those that follow it."""

    ANYONE = 0  # for a route that holds nothing of the city
    PUBLIC = 1  # with no password, where the city has opened series
    DISTRICTS = 2  # accounts that are held to some districts
    EVERYTHING = 3


class Visitor(NamedTuple):
    share: Share | None  # None for everything
    name: str | None = None  # of their account

    @property
    def audience(self) -> Audience:
        if self.share is None:
            return Audience.EVERYTHING
        return Audience.PUBLIC if self.share.is_public else Audience.DISTRICTS

    @property
    def is_public(self) -> bool:
        return self.audience is Audience.PUBLIC

    @property
    def sees_everything(self) -> bool:
        return self.share is None

    def may_open(self, path: str) -> bool:
        """For links. `path` is one that the port has, such as "nodes"."""
        endpoint, _ = current_app.url_map.bind("").match(f"/{path}")
        return self.audience >= audience_of(endpoint)


PUBLIC = Visitor(Share())


def visitor() -> Visitor:
    """That of this request. Raises outside one."""
    found: Visitor = g.get("visitor", PUBLIC)
    return found


def open_to(audience: Audience) -> Callable[[F], F]:
    """Goes below the route's own decorator."""

    def mark(view: F) -> F:
        view.audience = audience  # type: ignore[attr-defined]
        return view

    return mark


def audience_of(endpoint: str | None) -> Audience:
    """An address that the port lacks is nobody's secret."""
    if endpoint is None:
        return Audience.PUBLIC
    return getattr(current_app.view_functions[endpoint], "audience", Audience.EVERYTHING)
