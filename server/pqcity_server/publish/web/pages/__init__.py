"""The operator's pages."""

from flask import Blueprint

from . import downloads, front, lists, node, proof_page, series
from .site import Site


def routes(site: Site) -> Blueprint:
    blueprint = Blueprint("pages", __name__)
    for module in (front, lists, node, series, downloads, proof_page):
        module.add_routes(blueprint, site)
    return blueprint
