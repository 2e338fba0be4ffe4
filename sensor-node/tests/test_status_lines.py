"""A source's error, which the node and the server both show after the source's name."""

import pytest

from support.captured import Captured


@pytest.mark.parametrize(
    ("source", "error", "shown"),
    [
        ("service", "The service refuses access.", "The service refuses access."),
        ("w", "It gave no answer.", "It gave no answer."),
        ("air", "air: It gave no answer.", "It gave no answer."),
        ("/srv/air.csv", "Cannot read /srv/air.csv.", "Cannot read it."),
        ("/dev/ttyS0", "Cannot open /dev/ttyS0: busy.", "Cannot open it: busy."),
        ("/dev/ttyS0", "/dev/ttyS0 is unplugged.", "It is unplugged."),
        ("air.csv", "/srv/my logs/air.csv, line 3: Set `zone`.", "line 3: Set `zone`."),
        ("air.csv", "/srv/air.csv.1: Set `zone`.", "/srv/air.csv.1: Set `zone`."),
        ("air.csv", "Cannot read /srv/air.csv: gone.", "Cannot read /srv/air.csv: gone."),
        ("/srv/a", "Cannot read /srv/a.1: gone.", "Cannot read /srv/a.1: gone."),
        ("/srv/*.csv", "/srv/may.csv: Set `zone`.", "/srv/may.csv: Set `zone`."),
    ],
)
def test_an_error_names_its_source_once(tmp_path, source, error, shown):
    outbox = Captured(tmp_path)
    outbox.report(source, error)
    assert outbox.errors() == {source: shown}
