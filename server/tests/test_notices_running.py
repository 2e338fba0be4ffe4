"""Notices from a running server, and from the command."""

import json
import socket
import time
from contextlib import closing

import pytest

from support.city import free_ports, observation, prepend, wait_for
from support.targets import Hook, Smtp

pytestmark = pytest.mark.system


@pytest.fixture
def hook():
    with closing(Hook()) as hook:
        yield hook


@pytest.fixture
def smtp():
    with closing(Smtp()) as smtp:
        smtp.url = f"mailto://{smtp.address}?from=city@example.org&to=operator@example.org"
        yield smtp


def test_the_command_says_how_each_url_fared(city, hook, smtp):
    assert "Put notify =" in city.command("notify", check=False).stderr
    before, urls = city.toml.read_text(), [f"json://me:s3cret@{hook.address}/s3cret", smtp.url]
    prepend(city.toml, f"notify = {json.dumps(urls)}")
    assert city.command("notify", "--test").stdout.count("took the notice") == 2
    assert json.loads(hook.taken[0])["title"] == smtp.mails[0]["Subject"] == "pqcity: a test notice"

    hook.answer = lambda _: 401
    urls += [f"json://127.0.0.1:{free_ports(1)[0]}/s3cret", "nonsense://s3cret"]
    city.toml.write_text(f"notify = {json.dumps(urls)}\n{before}")
    done = city.command("notify", check=False)
    assert done.returncode == 1 and "s3cret" not in done.stdout + done.stderr
    assert [line[:50] for line in done.stdout.splitlines()] == [
        "URL 1 (json) failed: it answered HTTP 401.",
        "URL 2 (mailto) took the notice.",
        "URL 3 (json) failed: it could not be reached, or d",
        "URL 4 (nonsense) failed: Apprise does not understa",
    ]


def test_a_flood_and_a_silent_node_through_a_kill_and_beside_a_hung_url(city, hook, smtp):
    def measure(id, value):
        draft = page.with_suffix(".new")
        draft.write_text(json.dumps({"value": [observation(id, value, time.time())]}))
        draft.replace(page)

    def told(words):
        return sum(words in json.loads(body)["message"] for body in hook.taken)

    page = city.root / "river.json"
    measure(0, 50)
    folder = city.start().enrol("pi", "flush_interval = 0.1\nheartbeat_interval = 2")
    with (folder / "node.toml").open("a") as file:
        file.write(f'[[source]]\nurl = "{page}"\ninterval = 0.1\n')
    node = city.start_node(folder)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        urls = [f"json://127.0.0.1:{hung.getsockname()[1]}/s3cret", f"json://{hook.address}"]
        limit = '{node = "pi", name = "<b>River", high = 100}'
        prepend(city.toml, f"notify = {json.dumps([*urls, smtp.url])}\nseries = [{limit}]")
        wait_for(lambda: city.count("series WHERE high = 100"))
        measure(1, 150)
        wait_for(lambda: told("is above") and smtp.mails)
        assert "<b>River" in smtp.mails[0].get_body(["plain"]).get_content()
        wait_for(lambda: city.count("troubles WHERE kind = 'notices'"))
        city.server.kill()
        city.server.wait()
        city.start()
        measure(2, 60)
        wait_for(lambda: told("is back"))
        node.kill()
        wait_for(lambda: told("pi: Silent."))
        assert (told("is above"), told("is back")) == (1, 1)
        city.stop()
    assert "s3cret" not in city.log("server") and "Traceback" not in city.log("server")
