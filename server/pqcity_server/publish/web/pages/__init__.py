"""The operator's pages."""

from urllib.parse import quote

from flask import Blueprint, current_app, redirect, request
from werkzeug.wrappers import Response

from . import (
    algorithms,
    city_map,
    compare,
    downloads,
    front,
    lists,
    node,
    proof_page,
    report_downloads,
    series,
)
from .site import Site


def routes(site: Site) -> Blueprint:
    blueprint = Blueprint("pages", __name__)
    for module in (
        front,
        lists,
        algorithms,
        node,
        series,
        city_map,
        compare,
        downloads,
        report_downloads,
        proof_page,
    ):
        module.add_routes(blueprint, site)
    blueprint.before_app_request(_drop_trailing_slash)
    return blueprint


def _drop_trailing_slash() -> Response | None:
    """By a redirect, since a page's links are relative to its address."""
    path = request.path.rstrip("/")
    if request.url_rule or path == request.path or not current_app.url_map.bind("").test(path):
        return None
    up, last = "../" * (len(request.path) - len(path)), quote(path.rpartition("/")[2])
    query = quote(request.query_string, safe="%&=+:,*")
    return redirect(f"{up}{last}?{query}".removesuffix("?"), 308)
