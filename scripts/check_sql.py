"""Fails if the server or the commands hold SQL outside the packages whose job it is.

Run it from the checkout, or give it one. It finds SQL by its words in any string but a docstring,
and by calls that hand a statement to a database.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SERVER = "server/pqcity_server"
CHECKED = (SERVER, "cli/pqcity")
ALLOWED = tuple(
    f"{SERVER}/{part}" for part in ("store", "query", "evidence", "recovery", "publish/grafana")
)
ALLOWED += (f"{SERVER}/publish/forward/influxql.py",)  # it asks InfluxDB, and never the store
WORDS = re.compile(
    r"\b(SELECT|INSERT INTO|UPDATE \w+ SET|DELETE FROM|WHERE|JOIN|(GROUP|ORDER) BY|PRAGMA"
    r"|(CREATE|ALTER|DROP) (TABLE|VIEW|INDEX))\b"
)
CALL = re.compile(
    r"(.*[._])?(db|database|store|connection)"
    r"\.(run|rows|row|value|change|among|insert|chunks|execute\w*)"
)


def lines_with_sql(source: str) -> list[int]:
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    found = set()
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node not in docstrings and WORDS.search(node.value):
                found.add(node.lineno)
        elif isinstance(node, ast.Call) and CALL.fullmatch(ast.unparse(node.func)):
            found.add(node.lineno)
    return sorted(found)


def findings(root: Path) -> Iterator[str]:
    for folder in CHECKED:
        if not (paths := sorted((root / folder).rglob("*.py"))):
            yield f"{folder}: there is nothing to check"
        for path in paths:
            if not any(path.is_relative_to(root / allowed) for allowed in ALLOWED):
                for line in lines_with_sql(path.read_text(encoding="utf-8")):
                    yield f"{path.relative_to(root)}:{line}: SQL belongs in query/ or store/"


if __name__ == "__main__":
    sys.exit("\n".join(findings(Path(*sys.argv[1:]))) or None)
