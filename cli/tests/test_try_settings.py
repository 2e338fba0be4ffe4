"""`pqcity node try --set`, whose values have lost their quotes to the shell."""

import pytest
from click.testing import CliRunner

from pqcity.node.sensors import try_


@pytest.mark.parametrize(
    ("fields", "series"),
    [("a,b", ["a", "b"]), ("a, b", ["a", "b"]), ('["a", "b"]', ["a", "b"]), ("1", ["1"])],
)
def test_fields_are_the_names_between_the_commas(tmp_path, fields, series):
    arguments = [f"--dir={tmp_path}", '{"a": 5, "b": 6, "1": 7}', f"--set=fields={fields}"]
    shown = CliRunner().invoke(try_, arguments, catch_exceptions=False).stdout
    assert [line.split()[0] for line in shown.splitlines()] == series
