"""No password in a source's error reaches the heartbeat, the log or the outbox."""

import logging
import sys
from contextlib import closing

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.threads import SourceThreads
from pqcity_node.upkeep.redacted_logs import redact_logs
from support.captured import until
from support.sensors import Bench

SECRET = "Xy7q'zW\\é9"
PRINTS = {
    "argv": "sys.exit(f'failed: {sys.argv}')",
    "joined": "print(*sys.argv); sys.exit('failed: ' + ' '.join(sys.argv))",
    "json": "import json; print(json.dumps(sys.argv)); sys.exit('failed')",
    "at the cut": "text = 'failed'.ljust(194, '.') + sys.argv[-1]; print(text); sys.exit(text)",
    "no reading": "print('{failed'.ljust(194, '.') + sys.argv[-1])",
}


@pytest.mark.parametrize("prints", PRINTS)
@pytest.mark.parametrize(
    "arguments",
    [
        ["admin", SECRET],
        ["--login", SECRET],
        [f"-p{SECRET}"],
        ["-u", f"admin:{SECRET}"],
        [f"https://meter.example/read?k={SECRET}&all"],
    ],
    ids=["positional", "option", "attached", "with a user", "in an address"],
)
def test_a_command_that_prints_its_arguments(tmp_path, caplog, prints, arguments):
    (tmp_path / "read.py").write_text(f"import sys; {PRINTS[prints]}")
    bench, command = Bench(tmp_path), [sys.executable, "-S", "read.py", *arguments]
    with pytest.raises(PqcityError) as raised:
        bench.read(type="command", name="meter", command=command, format="json")
    shown = f"{raised.value} {bench.problem()} {bench.tally('meter')} {caplog.text}"
    assert "failed" in shown and "***" in shown
    assert "Xy7" not in shown and "zW" not in shown


def test_what_is_no_secret_stays_in_the_error(tmp_path):
    script = 'echo "no sensor at $1 or meter.example, as $LOGIN" >&2; exit 3'
    command = ["sh", "-c", f"LOGIN=opensesame; {script}", "sh", "/dev/null", "tcp://meter.example"]
    with pytest.raises(PqcityError, match=r"no sensor at /dev/null or meter.example, as \*\*\*"):
        Bench(tmp_path).read(type="command", command=command)


@pytest.mark.parametrize("kind", [PqcityError, RuntimeError])
def test_any_source_that_raises(tmp_path, caplog, monkeypatch, kind):
    class Careless:
        name = "careless"

        def run(self, sink, stop, once):
            raise kind(text)

    text = "refused: mqtt://city:Xy7q@broker.example and password=Xy7q"
    for handler in logging.getLogger().handlers:
        monkeypatch.setattr(handler, "formatter", handler.formatter)
    redact_logs()
    bench = Bench(tmp_path)
    with closing(SourceThreads(tmp_path, [Careless()], [])) as running:
        running.start(bench, False, lambda: None, lambda: True)
        until(lambda: bench.problem() and "refused" in caplog.text)
    assert "Xy7q" not in bench.problem() + caplog.text
