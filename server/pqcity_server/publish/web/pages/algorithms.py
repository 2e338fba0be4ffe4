"""The algorithms in use, what they cost, and how far a policy's move has got."""

import time
from collections import Counter, defaultdict

from flask import Blueprint

from ....query.ranking import ENOUGH
from .site import Site

REFUSED_ROWS, NAMED_NODES = 10, 10


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/algorithms")
    def algorithms() -> str:
        city = site.overview()
        pairs = Counter(
            (node.kem, node.signature)
            for node in city.nodes.items
            if node.kem and node.state not in ("retired", "revoked")
        )
        with site.connect() as db:
            troubles, progress = site.troubles(db, time.time()), site.server.progress(db)
        waiting = defaultdict[str, list[str]](list)  # nodes, by why they wait
        for each in progress:
            if each.waiting:
                waiting[each.waiting].append(each.node)
        return site.render(
            "algorithms.html",
            city.time,
            costs=city.costs,
            pairs=pairs,
            refused=[each for each in troubles if each.may_stop_a_swap],
            rows=REFUSED_ROWS,
            enough=ENOUGH,
            settings=site.server.settings(),
            shortfalls=[each for each in troubles if each.kind == "policy"],
            cards=len(progress),
            followed=sum(not each.waiting for each in progress),
            waiting=sorted(waiting.items(), key=lambda each: -len(each[1])),
            named=NAMED_NODES,
            node_labels={node.node: node.label for node in city.nodes.items if node.label},
        )
