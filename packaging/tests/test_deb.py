"""The packages in dist/, in chroots that hold only what they depend on. No systemd runs here."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from pqcity_broker.supervisor import tied
from support.city import wait_for, write_page

pytestmark = [pytest.mark.optional, pytest.mark.timeout(1800)]
DIST = Path(__file__).resolve().parents[2] / "dist"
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


def bootstrap(root, suite, *flags):
    quick = ["--dpkgopt=force-unsafe-io", "--skip=cleanup/apt/lists"]
    subprocess.run(["mmdebstrap", "--quiet", *quick, *flags, suite, root], check=True)


@pytest.mark.parametrize("suite", SUITES)
def test_the_life_of_the_package(suite, city, tmp_path):
    bootstrap(root := tmp_path / "root", suite, "--variant=apt")
    machine, units = Chroot(root), root / "etc/systemd/system"
    (root / "pqcity.deb").write_bytes((DIST / "pqcity_amd64.deb").read_bytes())
    install = "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends"
    assert "sudo pqcity node enroll TOKEN" in machine.shell(f"{install} /pqcity.deb mosquitto")
    assert not machine.shell("command -v pip pip3 cc gcc || dpkg --verify pqcity")
    assert machine.run(PYTHON, "-c", SELF_CHECK).startswith(SUITES[suite])
    assert (units / "multi-user.target.wants/pqcity-node.service").is_symlink()
    complete = (
        ". /usr/share/bash-completion/completions/pqcity; COMP_WORDS=(pqcity server inst);"
        "COMP_CWORD=2; _pqcity_completion pqcity; echo $COMPREPLY"
    )
    assert machine.shell(complete) == "install\n"

    # A server and a node, each as its own user and by its unit's command.
    def service(role):
        words = machine.shell(
            f"sed -n 's/^ExecStart=//p' /etc/systemd/system/pqcity-{role}.service"
        )
        user = (
            f"setpriv --reuid=pqcity-{role} --regid=pqcity-{role} --clear-groups --pdeathsig=keep"
        )
        with (city.root / f"{role}.log").open("w") as log:
            command = tied(machine.command("sh", "-c", f"exec {user} {words}"))
            city.processes.append(subprocess.Popen(command, stderr=log))
        return city.processes[-1]

    ports = (f"--{name}-port={getattr(city, name + '_port')}" for name in ("http", "mqtt", "web"))
    machine.shell(f"pqcity server install --root / && pqcity server init {' '.join(ports)}")
    city.server, city.folder = service("server"), root / "var/lib/pqcity-server"
    wait_for(city.healthy)
    machine.shell("pqcity node enroll $(pqcity server invite pi)")
    write_page(root / "page.json", range(150))
    (root / "var/lib/pqcity-node/node.toml").write_text('source = [{url = "/page.json"}]')
    node = service("node")
    wait_for(lambda: city.count() == 150)
    assert city.rows("SELECT DISTINCT transport FROM timings") == [("mqtt",)]
    node.terminate()
    assert node.wait(60) == 0
    city.stop()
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


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(
    ("arch", "qemu", "cpu"), [("arm64", "aarch64", "cortex-a53"), ("armhf", "arm", "cortex-a7")]
)
def test_an_arm_package_delivers_with_only_its_dependencies(arch, qemu, cpu, suite, city, tmp_path):
    package = DIST / f"pqcity_{arch}.deb"
    flags = "--variant=extract", f"--architectures={arch}", f"--include={package}"
    bootstrap(root := tmp_path / "root", suite, *flags)
    (root / "proc").mkdir(exist_ok=True)
    if not (
        root / "lib"
    ).exists():  # base-files, which is not among the dependencies, has this link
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
