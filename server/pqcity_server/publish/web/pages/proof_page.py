"""The page that checks a proof in the browser. It is the same file in every city."""

import re

from flask import Blueprint, Response

from .. import built
from ..visitors import Audience, open_to
from .site import Site

_POLICY = re.compile(rb'http-equiv="Content-Security-Policy" content="([^"]+)"')


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/verify.html")
    @open_to(Audience.ANYONE)
    def proof_page() -> Response:
        """The port's usual policy would forbid the script inside it, so it has its own."""
        if missing := built.absence():
            return Response(f"{missing}\n", 404, mimetype="text/plain")
        page = built.PROOF_PAGE.read_bytes()
        policy = f"{_POLICY.findall(page)[0].decode()}; frame-ancestors 'none'"
        return Response(page, headers={"Content-Security-Policy": policy}, mimetype="text/html")
