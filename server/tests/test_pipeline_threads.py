"""The server's stages on their own threads."""

from threading import Event

from pqcity_server.ingest import pipeline
from pqcity_server.listen import inbox
from pqcity_server.listen.inbox import Arrival


def test_a_backlog_takes_few_commits_and_its_last_frame_waits_for_no_other(server, monkeypatch):
    monkeypatch.setattr(pipeline, "OPENERS", 1)
    monkeypatch.setattr(pipeline, "TICK_SECONDS", 600)
    for limit in ("TURN_BYTES", "GROUP_BYTES"):  # so that each frame is a group
        monkeypatch.setattr(inbox, limit, 1)
    ingest, stop, commits = server.ingest, Event(), []
    together = 1 + pipeline.WAITING_GROUPS

    def send(count):
        for _ in range(count):
            ingest.inbox.put("node", Arrival(b"", "http", print))

    def write(opened):
        commits.append(len(opened))
        if sum(commits) == 4 * together:
            send(1)
        elif sum(commits) > 4 * together:
            stop.set()
            send(1)  # wakes the opener

    monkeypatch.setattr(ingest.writer, "write", write)
    send(4 * together)
    ingest.run(stop)
    assert commits[:3] == [together] * 3
    assert commits[-1] == 1
