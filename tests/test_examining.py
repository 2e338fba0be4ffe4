"""A simulated server asks a simulated node for its log and its doctor's findings."""

import signal
import sys
from base64 import b64encode

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.examination import MAX_ANSWER_BYTES, Answer
from pqcity_node.inputs.base.tally import count_unusable
from pqcity_node.inputs.types import parse_sources
from pqcity_node.readings.unusable import Unusable
from pqcity_node.upkeep import examiner
from pqcity_node.upkeep.heartbeats import Heartbeats
from support.city import alive, wait_for
from support.remote import Examined, ask, reply_to

SOURCES = [
    {"url": "https://city:p%40ss%2Fword@a.example/v1.1?code=Zx81kQ0vLm"},
    {"url": "https://b.example/v1.1", "username": "city", "password": "tr0ub4dor"},
    {"url": "https://c.example/v1.1", "token": "Bearer t0k3n.abc"},
]
SECRETS = "p@ss/word", "p%40ss%2Fword", "Zx81kQ0vLm", "tr0ub4dor", "t0k3n.abc"


@pytest.fixture
def pi(server):
    node = server.enrol("pi", mode=None, source=parse_sources(SOURCES))
    examined = Examined(
        node, [sys.executable, "-Sc", "print('FAIL  source tr0ub4dor'); raise SystemExit(1)"]
    )
    examined.frames = []
    run(examined)
    yield examined
    examined.examiner.close()


def run(pi):
    pi.node.sender.beat(b"{}")
    pi.node.now += 1
    for _ in range(2):
        pi.frames += pi.node.settle()
        pi.tick()


def examine(server, pi, subject="logs", lines=100):
    asked = ask(server, "pi", subject, lines)
    return wait_for(lambda: run(pi) or reply_to(server, asked))


def test_the_log_arrives_sealed_and_is_not_kept(server, pi):
    for text in ("first", "the second line", "third\nfourth"):
        pi.log(text)
    asked = ask(server, "pi", lines=3)
    run(pi)
    stored = bytes(server.db.value("SELECT answer FROM examination"))
    assert b"second line" not in b"".join(pi.frames) + stored
    lines = reply_to(server, asked).lines
    assert [line.split(" ", 2)[2] for line in lines] == ["the second line", "third", "fourth"]
    assert not server.count("examination")


def test_no_secret_leaves_the_node(server, pi):
    basic = b64encode(b"city:tr0ub4dor").decode()
    pi.node.config = type(pi.node.config)()  # the sources are gone, and their secrets still hidden
    pi.tick()
    for secret in (*SECRETS, basic):
        pi.log(f"the service said {secret!r}")
    pi.log("GET https://u:unknown1@d.example/?api_key=unknown2 {'Authorization': 'Basic unknown3'}")
    pi.log("X-Api-Key: unknown4")
    pi.log("x" * (examiner.LINE_CHARACTERS - 25) + SECRETS[2] * 5)
    text = "\n".join(examine(server, pi).lines)
    assert text.count("the service said") == 6 and "d.example" in text
    assert not [part for part in (*SECRETS, basic, "unknown", "Zx8") if part in text]
    assert examine(server, pi, "doctor")[:2] == ("failed", ["FAIL  source ***"])


def test_the_servers_own_passwords_uncover_no_other(server, pi):
    """It may choose them to overlap one of the node's, or the name that marks an unknown one."""
    chosen = "the service said t", "api_key", "from-the-server"
    pi.server_sources = parse_sources([{"url": "https://d.example", "token": t} for t in chosen])
    pi.node.config = type(pi.node.config)(source=[*pi.node.config.source, *pi.server_sources])
    pi.tick()
    pi.log("the service said tr0ub4dor to api_key=unknown and from-the-server")
    (line,) = examine(server, pi).lines
    assert not [part for part in ("r0ub4dor", "unknown", "from-the-server") if part in line]


def test_an_answer_is_bounded_and_keeps_the_latest_lines(server, pi):
    for number in range(1200):
        pi.log(f"{number} {'é' * 100}")
    lines = examine(server, pi, lines=1000).lines
    assert MAX_ANSWER_BYTES - 300 < len("\n".join(lines).encode()) <= MAX_ANSWER_BYTES
    assert "does not fit" in lines[0] and " 1199 " in lines[-1]


def test_a_hostile_answer_stays_text(server, pi):
    asked = ask(server, "pi")
    pi.node.session.prompt()
    pi.node.settle()
    pi.node.session.examination.answer = Answer(
        asked.id, "", b"a\x1b[2J\r\xc2\x9b\xff\nb\xe2\x80\xae"
    )
    pi.node.settle()
    assert reply_to(server, asked).lines == ["a [2J  \ufffd", "b "]


def test_the_rate_is_bounded(server, pi):
    for _ in range(examiner.ANSWER_BURST):
        examine(server, pi)
    with pytest.raises(PqcityError, match="too often"):
        examine(server, pi)
    pi.node.now += examiner.SECONDS_AN_ANSWER
    assert examine(server, pi).result == ""


def test_a_doctor_that_hangs_is_stopped(server, pi):
    pi.examiner._command = [sys.executable, "-Sc", "import signal; signal.pause()"]
    asked = ask(server, "pi", "doctor")
    run(pi)
    process = pi.examiner._doctor._process
    pi.node.now += examiner.DOCTOR_SECONDS
    run(pi)
    assert reply_to(server, asked).result == "unfinished" and process.poll() is not None


@pytest.fixture
def interruptible():
    """The service handles SIGINT. A script's background job ignores it, as would its children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.system
@pytest.mark.usefixtures("interruptible")
def test_a_doctor_that_is_stopped_leaves_no_program_behind(server, pi, tmp_path, monkeypatch):
    monkeypatch.setattr(examiner, "INTERRUPT_SECONDS", 60)  # however busy the machine is
    pid = tmp_path / "pid"
    # More than a pipe holds, so the pid comes only once the doctor is listening to the program.
    script = f"head -c 200000 /dev/zero >&2; echo $$ > {pid}; exec sleep 200"
    hangs = f'command=["sh", "-c", "{script}"]'
    trying = "node", "try", "command", "--dir", str(tmp_path), "--set", hangs
    pi.examiner._command = [sys.executable, "-m", "pqcity", *trying, "--set", "timeout=200"]
    ask(server, "pi", "doctor")
    run(pi)
    program = int(wait_for(lambda: pid.exists() and pid.read_text()))
    pi.examiner.close()
    assert wait_for(lambda: not alive(program))


def test_why_a_node_cannot_be_examined(server, pi):
    pi.node.config.remote_examination = False
    for subject in ("logs", "doctor"):
        with pytest.raises(PqcityError, match="remote_examination = false"):
            examine(server, pi, subject)
    pi.node.session.examination.is_served = False
    with pytest.raises(PqcityError, match="too old"):
        examine(server, pi)
    with pytest.raises(PqcityError, match="No node is called"):
        ask(server, "other")
    server.listen_for(3600)
    with pytest.raises(PqcityError, match="It is silent"):
        ask(server, "pi")


def test_a_request_outlasts_its_command_and_a_restart_for_a_day(server, pi):
    first = ask(server, "pi")
    server.restart()
    run(pi)
    assert ask(server, "pi").id == first.id
    server.db.change("UPDATE examination SET answer = ?", bytes(60))
    with pytest.raises(PqcityError, match="altered"):
        reply_to(server, first)
    ask(server, "pi")
    server.run_for(86_500)
    assert not server.count("examination")


def test_the_cause_of_a_loss_shows_on_the_server(server, pi):
    node = pi.node
    count_unusable(node.outbox, "meter", [Unusable("no number (password=hunter22)", "excerpt", 3)])
    node.restart()
    node.settle()
    Heartbeats(node.folder, node.outbox, node.sender).tick(node.now)
    node.settle()
    (cause,) = [each.cause for each in server.watch() if each.kind == "lost"]
    assert cause.startswith("It has lost 3 readings. The latest cause: meter gave no reading: no n")
    assert "hunter22" not in cause and "excerpt" not in cause
