import pytest
from msgspec import Struct

from pqcity_core.disk import config, files, sqlite
from pqcity_core.errors import PqcityError


class Section(Struct):
    url: str
    value: str = ""


class Outbox(Struct):
    max_mb: int = 1


class Settings(Struct):
    signature: str = ""
    size: config.Port = 1
    source: list[Section] = []
    outbox: Outbox | None = None


def load(tmp_path, data):
    (tmp_path / "a.toml").write_bytes(data)
    return config.load(tmp_path / "a.toml", Settings)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, b'\xef\xbb\xbfsignature = "a"\r\nsize = "5"\r\n') == Settings("a", 5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'signatur = "a"', "unknown key 'signatur'. Did you mean 'signature'"),
        (b'[[source]]\nURL = "a"', "unknown key 'source.URL'. Did you mean 'url'"),
        (b'[[source]]\nurl = "a"\nsignature = "b"', r"One \[\[source\]\] cannot have its own"),
        (b'[outbox]\nsignature = "b"', "Move it above"),
        (b"max_mb = 5", r"It goes under \[outbox\]"),
        (b'url = "a"', r"It goes under \[\[source\]\]"),
        (b"[[source]]\nscale = 2", r"'source.scale'. The choices are url, value\.$"),
        (b"[[source]]\nulr = 2", "Did you mean 'url'"),
        (b"[outbox]\nmax-mb = 2", "Did you mean 'max_mb'"),
        (b"sig = 2", "Did you mean 'signature'"),
        ("size =\xa05".encode(), "line 1.*no-break spaces"),
        (b"size = 0", "size"),
        (b"signature = ML-DSA-65", "line 1.*quotes"),
        ("size = 1".encode("utf-16"), "Save it again as UTF-8"),
        (b"size = " + b"[" * 100_000, "a.toml"),
    ],
    ids=range(15),
)
def test_a_mistake_is_named(tmp_path, data, message):
    with pytest.raises(PqcityError, match=message):
        load(tmp_path, data)


def test_a_lock_has_one_holder(tmp_path):
    with files.lock(tmp_path / "lock"):
        assert files.lock(tmp_path / "lock") is None
    files.lock(tmp_path / "lock").close()


def test_migrations_apply_once_and_whole(tmp_path):
    db, first = (
        sqlite.connect(tmp_path / "a.db"),
        "CREATE TABLE a (x);\nINSERT INTO a VALUES (1);\n",
    )
    sqlite.migrate(db, [first], "a")
    with pytest.raises(Exception, match="syntax"):
        sqlite.migrate(db, [first, "INSERT INTO a VALUES (2);\nnonsense;\n"], "a")
    sqlite.migrate(db, [first, "INSERT INTO a VALUES (3);\n"], "a")
    assert db.execute("SELECT x FROM a").fetchall() == [(1,), (3,)]
    with pytest.raises(PqcityError, match="later pqcity"):
        sqlite.migrate(db, [first], "a")
    db.close()
