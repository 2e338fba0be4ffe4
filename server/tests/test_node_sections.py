"""How `[[node]]` sections merge, and that no message about them shows a password."""

import pytest

from pqcity_core.errors import PqcityError
from pqcity_server import config

SECTIONS = """
[[node]]
match = "*"
mode = "channel"
district = "City"
source = [{type = "w1"}, {url = "https://a.example/v1.1", username = "all", password = "hunter2"}]

[[node]]
match = ["north-1", "depot"]
label = "Market"
batch_size = 7

[[node]]
match = "north-*"
kem = "ml-kem-1024"
batch_size = 9
source = [{url = "https://a.example/v1.1"}, {url = "https://b.example/v1.1"}]

[[node]]
match = "depot"
retired = true
source = []
"""


def load(folder, text):
    (folder / config.FILE).write_text(text)
    return config.load(folder)


def test_later_sections_win_and_sources_add_up(tmp_path):
    sections = load(tmp_path, SECTIONS).node_sections
    north, depot = sections.of("north-1"), sections.of("depot")
    assert (north.district, north.label, north.retired, depot.retired) == (
        *("City", "Market", None, True),
    )
    urls = [{"url": f"https://{host}.example/v1.1"} for host in "ab"]
    assert north.for_node() == {
        "kem": "ML-KEM-1024",
        "mode": "channel",
        "batch_size": 9,
        "source": [{"type": "w1"}, *urls],
    }
    assert depot.for_node() == {"mode": "channel", "batch_size": 7}
    assert sections.of("south-1").source[1]["username"] == "all"
    assert load(tmp_path, 'host = "::1"').node_sections.of("north-1").for_node() == {}


@pytest.mark.parametrize(
    "line",
    [
        'password = "hunter2"',
        'source = "https://city:hunter2@a.example"',
        'source = ["https://city:hunter2@a.example"]',
        "[[node.source]]\npassword = hunter2",
        '[[node.source]]\npassword = "hunter2',
        '[node.source]\npassword = "hunter2"',
    ],
)
def test_no_mistake_shows_a_password(tmp_path, line):
    with pytest.raises(PqcityError) as error:
        load(tmp_path, f'[[node]]\nmatch = "*"\n{line}\n')
    assert "hunter2" not in str(error.value)


def test_no_repr_shows_a_password(tmp_path):
    others = 'database = "postgresql://u:hunter2@db/x"\nbroker.password = "hunter2"\n'
    loaded = load(tmp_path, f'{others}web.password = "hunter2"\n{SECTIONS}')
    assert "hunter2" not in repr([loaded, loaded.node, loaded.broker, loaded.node_sections.of("a")])
