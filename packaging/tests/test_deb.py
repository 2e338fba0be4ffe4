"""The packages in dist/, in chroots that hold only what they depend on. No systemd runs here."""

import json
import os
import subprocess
import sys

import pytest

from pqcity_broker.supervisor import tied
from support.city import wait_for, write_page
from support.release import CHECKOUT, LAST

pytestmark = [pytest.mark.optional, pytest.mark.timeout(1800)]
DIST = CHECKOUT / "dist"
INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends"
SUITES = {"bookworm": "3.11", "trixie": "3.13"}
PYTHON = "/usr/lib/pqcity/bin/python"
# Every module that a command can load, every compiled module, and signatures from each library.
SELF_CHECK = """
import importlib, pathlib, pkgutil, platform, sysconfig, pqcity
home, suffix = pathlib.Path(pqcity.__file__).parents[1], sysconfig.get_config_var("EXT_SUFFIX")
for path in home.rglob("*" + suffix):
    importlib.import_module(".".join(path.relative_to(home).parts).removesuffix(suffix))
for top in ("pqcity", "pqcity_core", "pqcity_node", "pqcity_gateway", "pqcity_server"):
    for found in pkgutil.walk_packages([home / top], top + "."):
        if not found.name.endswith(("__main__", "postgres")) and ".grafana." not in found.name:
            importlib.import_module(found.name)
import apprise, Crypto.Cipher.AES
from pqcity_crypto import signature
falcon = signature("Falcon-512", "fn-dsa")
keys = falcon.generate()
assert falcon.verifier(keys.public)(b"", falcon.signer(keys.secret)(b""))
print(platform.python_version())
"""


class Chroot:
    def __init__(self, root, emulator=()):
        self.root, self.emulator = root, emulator

    def command(self, *words):
        """In a mount namespace, so that nothing stays mounted whatever becomes of the test."""
        enter = 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"'
        clean = "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8"
        return [*clean, "unshare", "--mount", "sh", "-c", enter, self.root, *self.emulator, *words]

    def run(self, *words):
        done = subprocess.run(self.command(*words), capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    def shell(self, script):
        return self.run("bash", "-ec", script)

    def start_service(self, role, city):
        """As its own user and by its unit's command. Closing `city` ends it."""
        name = f"pqcity-{role}"
        words = self.shell(f"sed -n 's/^ExecStart=//p' /etc/systemd/system/{name}.service")
        user = f"setpriv --reuid={name} --regid={name} --clear-groups --pdeathsig=keep"
        with (city.root / f"{role}.log").open("w") as log:
            command = tied(self.command("sh", "-c", f"exec {user} {words}"))
            city.processes.append(subprocess.Popen(command, stderr=log))
        return city.processes[-1]


def bootstrap(root, suite, *flags):
    quick = ["--dpkgopt=force-unsafe-io", "--skip=cleanup/apt/lists"]
    subprocess.run(["mmdebstrap", "--quiet", *quick, *flags, suite, root], check=True)


@pytest.mark.parametrize("suite", SUITES)
def test_the_life_of_the_package(suite, city, tmp_path):
    bootstrap(root := tmp_path / "root", suite, "--variant=apt")
    machine, units = Chroot(root), root / "etc/systemd/system"
    (root / "pqcity.deb").write_bytes((DIST / "pqcity_amd64.deb").read_bytes())
    assert "sudo pqcity node enroll TOKEN" in machine.shell(f"{INSTALL} /pqcity.deb mosquitto")
    assert not machine.shell("command -v pip pip3 cc gcc || dpkg --verify pqcity")
    assert machine.run(PYTHON, "-c", SELF_CHECK).startswith(SUITES[suite])
    assert (units / "multi-user.target.wants/pqcity-node.service").is_symlink()
    complete = (
        ". /usr/share/bash-completion/completions/pqcity; COMP_WORDS=(pqcity server inst);"
        "COMP_CWORD=2; _pqcity_completion pqcity; echo $COMPREPLY"
    )
    assert machine.shell(complete) == "install\n"

    ports = (f"--{name}-port={getattr(city, name + '_port')}" for name in ("http", "mqtt", "web"))
    machine.shell(f"pqcity server install --root / && pqcity server init {' '.join(ports)}")
    city.server, city.folder = machine.start_service("server", city), root / "var/lib/pqcity-server"
    wait_for(city.healthy)
    machine.shell("pqcity node enroll $(pqcity server invite pi)")
    write_page(root / "page.json", range(150))
    (root / "var/lib/pqcity-node/node.toml").write_text('source = [{url = "/page.json"}]')
    node = machine.start_service("node", city)
    wait_for(lambda: city.count() == 150)
    assert city.rows("SELECT DISTINCT transport FROM timings") == [("mqtt",)]
    node.terminate()
    assert node.wait(60) == 0
    city.stop()
    machine.shell("pqcity server grafana --group 472")
    read = "sqlite3.connect('file:/var/lib/pqcity-server/data/telemetry.db?mode=ro', uri=True)"
    as_grafana = "setpriv", "--reuid=472", "--regid=472", "--clear-groups", "python3", "-c"
    query = f"import sqlite3; print(*{read}.execute('SELECT count(*) FROM readings'))"
    assert machine.run(*as_grafana, query) == "(150,)\n"

    def data():
        return {path: path.read_bytes() for path in root.glob("var/lib/pqcity-*/**/*.*")}

    before = data()
    assert "stays in /var/lib/pqcity-node" in machine.shell("dpkg --purge pqcity")
    assert data() == before and len(before) > 10
    assert not [*units.rglob("pqcity*"), *root.glob("usr/*/pqcity")]


def pip_install_last_release(machine, scratch):
    """Into /opt/pqcity, as its manual said. The chroot has no pip, so this machine's does it."""
    subprocess.run(["git", "clone", "-q", "--shared", "-n", CHECKOUT, scratch], check=True)
    subprocess.run(["git", "-C", scratch, "checkout", "-q", LAST], check=True)
    machine.shell("python3 -m venv --without-pip /opt/pqcity")
    pip, venv = [sys.executable, "-m", "pip", "-q"], machine.root / "opt/pqcity"
    subprocess.run([*pip, "wheel", "--no-deps", "-w", scratch, scratch], check=True)
    packages = venv / "lib/python3.11/site-packages"
    target = "--python-version=3.11", "--only-binary=:all:", "--target", packages
    subprocess.run([*pip, "install", *target, *scratch.glob("*.whl")], check=True)
    script = (packages / "bin/pqcity").read_text().partition("\n")[2]
    (venv / "bin/pqcity").write_text(f"#!/opt/pqcity/bin/python3\n{script}")
    machine.shell("chmod +x /opt/pqcity/bin/pqcity; ln -s /opt/pqcity/bin/pqcity /usr/local/bin/")


def test_a_pip_install_is_left_alone_until_it_is_moved_to_the_package(city, tmp_path):
    bootstrap(root := tmp_path / "root", "bookworm", "--variant=apt", "--include=python3,systemd")
    machine, folder = Chroot(root), root / "var/lib/pqcity-node"
    pip_install_last_release(machine, tmp_path / "release")
    token = city.start().invite("old").text()
    machine.shell(f"pqcity node install --root / && pqcity node enroll {token}")
    keys = {path: path.read_bytes() for path in folder.glob("keys/*.key")}
    (folder / "node.toml").write_text('source = [{url = "/page.json"}]')
    write_page(root / "page.json", range(100))
    node = machine.start_service("node", city)
    wait_for(lambda: city.count() == 100)
    node.terminate()
    node.wait(60)
    city.stop()
    write_page(root / "page.json", range(150))
    node = machine.start_service("node", city)
    wait_for(lambda: json.loads(machine.shell("pqcity node status --json"))["backlog"] >= 50)
    node.terminate()
    node.wait(60)
    write_page(root / "page.json", [])  # so only the outbox has the last 50

    (root / "pqcity.deb").write_bytes((DIST / "pqcity_amd64.deb").read_bytes())
    unit = root / "etc/systemd/system/pqcity-node.service"
    before = unit.read_text()
    assert "sudo /usr/bin/pqcity node install" in machine.shell(f"{INSTALL} /pqcity.deb")
    assert unit.read_text() == before
    machine.shell("/usr/bin/pqcity node install --units-only")  # a whole install needs systemd
    machine.shell("rm -r /opt/pqcity /usr/local/bin/pqcity")
    assert city.start().count() == 100
    machine.start_service("node", city)
    wait_for(lambda: city.count() == 150)
    assert city.count("versions") == 150
    assert keys and keys == {path: path.read_bytes() for path in keys}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(
    ("arch", "qemu", "cpu"), [("arm64", "aarch64", "cortex-a53"), ("armhf", "arm", "cortex-a7")]
)
def test_an_arm_package_delivers_with_only_its_dependencies(arch, qemu, cpu, suite, city, tmp_path):
    package = DIST / f"pqcity_{arch}.deb"
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    names = ",".join({entry.split()[0] for entry in depends.split(",")})
    flags = "--variant=extract", f"--architectures={arch}", f"--include={names}"
    bootstrap(root := tmp_path / "root", suite, *flags)
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    (root / "proc").mkdir(exist_ok=True)
    if not (root / "lib").exists():  # the link is in base-files, which is not a dependency
        (root / "lib").symlink_to("usr/lib")
    os.link(write_page(tmp_path / "page.json", range(150)), root / "page.json")
    subprocess.run(["cp", f"/usr/bin/qemu-{qemu}-static", root / "qemu"], check=True)
    machine = Chroot(root, ["/qemu", "-cpu", cpu, PYTHON])
    assert machine.run("-c", SELF_CHECK).startswith(SUITES[suite])

    def node(*words):
        return machine.run("-m", "pqcity", "node", *words, "--dir=/node")

    node("enroll", city.start().invite("pi").text())
    node("run", "--once", "--source=/page.json", "--mode=message")
    assert city.count("readings WHERE proved = 1") == 150
    assert json.loads(node("status", "--json"))["backlog"] == 0


@pytest.mark.parametrize("arch", ["amd64", "arm64", "armhf"])
def test_lintian_has_no_error_or_warning(arch):
    command = ["lintian", "--fail-on=error,warning", DIST / f"pqcity_{arch}.deb"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
