"""Sources that the first release began go on under their names, and from their places."""

import json
import subprocess

from support.city import observation, write_page
from support.release import FIRST, released
from support.sensorthings import NOW, Service
from support.source_runs import read_once

READ = """
import json, sys, threading
from pathlib import Path
from pqcity_node.config import NodeConfig
from pqcity_node.outbox import Outbox
from pqcity_node.sources import SourceConfig, open_source
outbox = Outbox(Path(sys.argv[1]), NodeConfig())
for settings in json.loads(sys.argv[2]):
    open_source(SourceConfig(**settings), Path()).run(outbox, threading.Event(), True)
"""


def first_release_card(server, *sources):
    """A node whose outbox the first release made, by reading each source once."""
    node = server.enrol("pi")
    node.outbox.close()
    (node.folder / "outbox.db").unlink()
    python = released(FIRST)[: released(FIRST).index("-m")]
    subprocess.run([*python, "-c", READ, node.folder, json.dumps(sources)], check=True)
    node.restart()
    node.drain()
    return node


def test_files_keep_their_names_on_the_same_card_and_on_a_replacement(server, tmp_path):
    def rows(ids, result=None):
        return "".join(json.dumps(observation(id, result)) + "\n" for id in ids)

    page, log = write_page(tmp_path / "page.json", range(3)), tmp_path / "log.jsonl"
    log.write_text(rows([7, 8]) + rows([7], "corrected"))
    node = first_release_card(server, {"url": str(page)}, {"url": str(log)})
    names = server.db.rows("SELECT DISTINCT source FROM readings ORDER BY 1")
    for size in (100, 200):
        write_page(page, range(size))
        log.write_text(log.read_text() + rows([size]))
        for path in (page, log):
            read_once(node.outbox, path)
        node.drain()
        assert server.db.rows("SELECT DISTINCT source FROM readings ORDER BY 1") == names
        assert server.count() == size + 2 + size // 100
        assert size == 200 or server.count("versions") == server.count() + 1
        node = server.enrol("pi", tmp_path / f"card {size}", replace=True)


def test_cursors_that_were_left_in_the_future_come_back(server):
    with Service() as ahead, Service() as right:
        ahead.now = NOW + 30 * 86400
        node = first_release_card(
            server, {"url": ahead.url}, {"url": right.url, "since": "2062-01-01"}
        )
        for service in (ahead, right):
            service.now = NOW + 86400
            service.put(1, NOW, "while it was stopped")
            service.put(2, service.now, "new")
            read_once(node.outbox, service.url)
    node.drain()
    assert server.count() == 4
