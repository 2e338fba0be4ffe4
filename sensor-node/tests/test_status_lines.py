"""What `node status` and `node doctor` print."""

import pytest

from pqcity_node.upkeep.status import source_error


@pytest.mark.parametrize(
    ("source", "error", "shown"),
    [
        ("service", "The service refuses access.", "service: The service refuses access."),
        ("w", "It gave no answer.", "w: It gave no answer."),
        ("air", "air: It gave no answer.", "air: It gave no answer."),
        ("/srv/air.csv", "Cannot read /srv/air.csv.", "Cannot read /srv/air.csv."),
    ],
)
def test_an_error_names_its_source_once(source, error, shown):
    assert source_error(source, error) == shown
