"""A log that is rotated at any moment, even while the node is reading it, loses no row."""

import json
import shutil
import threading
from contextlib import closing

import pytest

from support.sensors import Bench
from support.sensorthings import NOW, iso

ROWS = 3_000  # several chunks, and more than one window of JSON
PAD = "x" * 500


def csv_text(numbers):
    return "".join(f"{iso(NOW + n)},{n:05}\n" for n in numbers)


def json_text(numbers):
    rows = ({"@iot.id": n, "phenomenonTime": iso(NOW + n), "result": n, "p": PAD} for n in numbers)
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.system
@pytest.mark.parametrize("rotate", [shutil.copy, shutil.move])
@pytest.mark.parametrize("rows_first", [1, ROWS], ids=["in mid-read", "at the end of a read"])
@pytest.mark.parametrize(
    ("keys", "header", "text"),
    [({"type": "csv", "path": "log"}, "time,a\n", csv_text), ({"url": "log"}, "", json_text)],
    ids=["csv", "json lines"],
)
def test_a_log_is_rotated_while_its_rows_go_to_the_outbox(
    tmp_path, keys, header, text, rows_first, rotate
):
    log, old = tmp_path / "log", tmp_path / "log.1"

    class Rotating(Bench):
        def capture(self, *arguments):
            new = super().capture(*arguments)
            if not old.exists() and self.backlog() >= rows_first:
                with log.open("a") as file:
                    file.write(text([ROWS]))
                rotate(log, old)
                log.write_text(header + text(range(ROWS + 1, 3 * ROWS)))
            return new

    log.write_text(header + text(range(ROWS)))
    with closing(Rotating(tmp_path)) as sink:
        source = sink.source(**keys)
        for _ in range(2):
            source.run(sink, threading.Event(), once=True)
        assert sorted(json.loads(body)["result"] for body in sink.bodies()) == [*range(3 * ROWS)]
        assert sink.summary().lost == 0
