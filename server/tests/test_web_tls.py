"""The web port over TLS, with real connections."""

import shutil
import socket
import ssl
from contextlib import ExitStack, contextmanager
from itertools import repeat
from threading import Semaphore

import pytest
import requests
from cryptography.hazmat.primitives import serialization

from pqcity_broker import tls
from pqcity_core.errors import PqcityError
from pqcity_server import doctor
from pqcity_server.config import ServerConfig
from pqcity_server.config.web import WebConfig
from pqcity_server.listen import certificate, https, web_port
from pqcity_server.publish.web import app as web
from support.city import prepend, wait_for
from support.web import fill, web_app


@contextmanager
def served(app, folder, **settings):
    """Gives the port."""
    context = certificate.context(folder, ServerConfig(web=WebConfig(**settings)))
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    stop = https.serve(app, listener, 2, context)
    try:
        yield port
    finally:
        stop()


def headers_app(environ, start_response):
    start_response("200 OK", [])
    return [environ.get("HTTP_X_USER", "nobody").encode()]


@pytest.mark.parametrize(
    ("settings", "url", "plain"),
    [
        ({}, "http://127.0.0.1:8472/", None),
        ({"listen": "0.0.0.0"}, "https://city.example:8472/", "127.0.0.1"),
        ({"listen": "192.0.2.1"}, "https://192.0.2.1:8472/", None),
        ({"listen": "::", "proxies": ("::1",)}, "http://city.example:8472/", None),
        ({"proxies": ("::1",), "certificate": "a.pem"}, "https://127.0.0.1:8472/", None),
        ({"listen": "0.0.0.0", "published_on_loopback": True}, "http://city.example:8472/", None),
    ],
)
def test_when_the_port_speaks_tls(settings, url, plain):
    given = ServerConfig(host="city.example", web=WebConfig(**settings))
    assert (web.url(given), web_port.plain_address(given)) == (url, plain)
    if plain:
        assert web.url(ServerConfig(web=given.web)) == f"http://{plain}:8472/"


def test_pages_links_cookies_and_downloads_over_the_server_s_own_certificate(server):
    fill(server)
    server.configure('web.password = "right"')
    with served(app := web_app(server), server.folder) as port:
        how = {"auth": ("", "right"), "verify": server.folder / "keys/web.crt"}
        answer = requests.get(f"https://127.0.0.1:{port}/v1.1/Things(1)", **how)
        assert answer.json()["@iot.selfLink"] == answer.url
        assert "; Secure" in answer.headers["Set-Cookie"]
        path = "/series/1/readings.csv?last=all"
        with app.test_client().get(path, auth=how["auth"]) as expected:
            for _ in range(3):  # more than may run at once
                assert (
                    requests.get(f"https://127.0.0.1:{port}{path}", **how).content == expected.data
                )
        plain = requests.get(f"http://127.0.0.1:{port}/", auth=how["auth"])
        assert plain.status_code == 400 and plain.text.endswith("with https://\n")


def test_the_own_certificate_stays_until_the_host_changes(tmp_path):
    def made(host):
        certificate.context(tmp_path, ServerConfig(host=host, web=WebConfig(listen="0.0.0.0")))
        return (tmp_path / "keys/web.crt").read_text()

    assert made("münster.example") == made("münster.example") != made("192.0.2.1")


def test_a_renewed_certificate_serves_with_no_restart(tmp_path, caplog):
    old, new = (tls.certificate(tmp_path / name, "web", ["127.0.0.1"]) for name in ("old", "new"))
    with served(headers_app, tmp_path, certificate="old/web.crt", key="old/web.key") as port:
        first = ssl.get_server_certificate(("127.0.0.1", port))
        shutil.copy(new[0], old[0])
        assert ssl.get_server_certificate(("127.0.0.1", port)) == first
        assert "earlier certificate still serves" in caplog.text
        shutil.copy(new[1], old[1])
        for name, seen in ("X-User", "ada"), ("X_User", "nobody"):
            answer = requests.get(f"https://127.0.0.1:{port}", headers={name: "ada"}, verify=new[0])
            assert answer.text == seen


def test_files_as_people_save_them(tmp_path):
    pem, key = (path.read_bytes() for path in tls.certificate(tmp_path, "web", ["a.example"]))
    locked = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"phrase"),
    )
    path = tmp_path / "both.pem"
    for sound in pem + key, key + pem, b"\xef\xbb\xbf" + (pem + key).replace(b"\n", b"\r\n"):
        path.write_bytes(sound)
        certificate.load(path, path)
    for data, cause in (
        (b"", "no PEM certificate"),
        ((pem + key).decode().encode("utf-16"), "no PEM certificate"),
        (ssl.PEM_cert_to_DER_cert(pem.decode()), "no PEM certificate"),
        (pem, "no PEM key"),
        (pem + tls.certificate(tmp_path)[1].read_bytes(), "MISMATCH"),
        (pem + locked, "passphrase"),
    ):
        path.write_bytes(data)
        with pytest.raises(PqcityError, match=cause):
            certificate.load(path, path)
    with pytest.raises(PqcityError, match=r"cannot read .*absent"):
        certificate.load(path, tmp_path / "absent")


def test_a_crowd_of_idle_connections_locks_nobody_out_and_takes_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(https, "MAX_WEB_CONNECTIONS", 8)
    monkeypatch.setattr(https, "GRACE_SECONDS", 0.2)
    with served(headers_app, tmp_path) as port, ExitStack() as stack:
        crowd = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
            for _ in range(20)
        ]
        assert requests.get(
            f"https://127.0.0.1:{port}", verify=tmp_path / "keys/web.crt", timeout=20
        ).ok
        assert [each.recv(1) for each in crowd[:13]] == [b""] * 13


def test_a_download_that_is_given_up_ends(tmp_path):
    def endless(_, start_response):
        start_response("200 OK", [])
        try:
            yield from repeat(bytes(100_000))
        finally:
            ended.release()

    ended, how = Semaphore(0), {"verify": tmp_path / "keys/web.crt", "stream": True}
    with served(endless, tmp_path) as port:
        requests.get(f"https://127.0.0.1:{port}", **how).close()
        assert ended.acquire(timeout=60)
        unread = requests.get(f"https://127.0.0.1:{port}", **how)
    with unread:
        assert ended.acquire(timeout=20), "it would keep the server from stopping"


@pytest.mark.system
def test_a_running_server_with_the_city_s_certificate(city):
    pem, _ = tls.certificate(city.folder / "ours", "city", ["127.0.0.1"])
    settings = 'web = {password = "right", certificate = "ours/city.crt", key = "ours/city.key"}'
    prepend(city.folder / "server.toml", settings)
    city.start().enrol("pi", 'transport = "http"')
    url = f"https://127.0.0.1:{city.web_port}/"
    wait_for(lambda: url in city.log("server"))
    assert (
        "pqcity_ingesting 1" in requests.get(f"{url}metrics", auth=("", "right"), verify=pem).text
    )
    findings = [each for each in doctor.examine(city.folder) if each.subject in ("web", "ports")]
    assert [each[0] for each in findings] == ["ok"] * 3 and "SHA-256" in str(findings)
