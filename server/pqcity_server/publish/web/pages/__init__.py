"""The operator's pages."""

from flask import Blueprint

from . import downloads, front, lists, node, series
from .site import Site


def routes(site: Site) -> Blueprint:
    blueprint = Blueprint("pages", __name__)
    for module in (front, lists, node, series, downloads):
        module.add_routes(blueprint, site)
    return blueprint
