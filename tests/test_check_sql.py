"""The check that `make lint` runs for SQL outside its packages."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_sql.py"
HARMLESS = '"""A docstring may say SELECT."""\nrows.insert(0, table.rows)\noption = "$select"\n'
SQL = [
    'QUERY = "SELECT name FROM node"',
    'part = f"{query} WHERE node = {name}"',
    'self._db.value("select count(*) from node")',
    'authority.db.insert("node", rows)',
    "db.rows(statement)",
]


def check(root, files):
    clean = {"server/pqcity_server/run.py": HARMLESS, "cli/pqcity/main.py": HARMLESS}
    for name, text in (clean | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    return done.returncode, [line.partition(": ")[0] for line in done.stderr.splitlines()]


@pytest.mark.parametrize(
    "path",
    [
        "cli/pqcity/demo/table.py",
        "server/pqcity_server/control/store.py",
        "server/pqcity_server/publish/query/page.py",
    ],
)
def test_each_line_with_sql_is_named(tmp_path, path):
    lines = [f"{path}:{number}" for number, _ in enumerate(SQL, 1)]
    assert check(tmp_path, {path: "\n".join(SQL)}) == (1, lines)


def test_sql_passes_where_it_belongs(tmp_path):
    parts = ("store", "query", "evidence", "recovery", "publish/grafana")
    files = {f"server/pqcity_server/{part}/any.py": "\n".join(SQL) for part in parts}
    assert check(tmp_path, files) == (0, [])
