"""An emulated Pi, from `packaging/pi/image`: a Zero 2 W's Cortex-A53 and 512 MB, with one core.

The board is qemu's generic one, since its Pi boards have a much slower card and network.
Its network reaches only the loopback ports that it is given, which it sees at `HOST`.
"""

import shlex
import subprocess
import time
from pathlib import Path

from pqcity_broker.supervisor import tied

from .city import free_ports

IMAGE = Path(__file__).resolve().parents[2] / "build" / "pi"
LOGS = IMAGE / "logs"
HOST, ADDRESS = "10.0.2.100", "10.0.2.15"
PATIENCE = 600  # seconds for any one step


class Pi:
    def __init__(self, folder, ports, card=IMAGE / "card.img"):
        """Makes its own copy of `card`. A USB serial port is plugged in for as long as a client is
        connected to its socket in `serial_ports`."""
        folder.mkdir()
        LOGS.mkdir(exist_ok=True)
        self.folder, self.ports, self.card, self.qemu = folder, ports, folder / "card.img", None
        self.serial_ports = [folder / f"usb{number}" for number in range(2)]
        self.log = LOGS / f"{folder.name}.log"
        self.log.write_text("")
        subprocess.run(["cp", "--sparse=always", card, self.card], check=True)

    def copy_to_boot_partition(self, file):
        assert not self.qemu
        subprocess.run(["mcopy", "-o", "-i", f"{self.card}@@1M", file, "::"], check=True)

    def boot(self, clock=None):
        """Returns when systemd has started all that it starts at a boot."""
        (self._ssh_port,) = free_ports(1)
        network = [f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22"]
        network += (
            f"guestfwd=tcp:{HOST}:{n}-cmd:socat -lf/dev/null - TCP4:127.0.0.1:{n}"
            for n in self.ports
        )
        microseconds = int((clock or time.time()) * 1e6)
        kernel = f"console=ttyAMA0 quiet net.ifnames=0 systemd.clock_usec={microseconds}"
        command = [
            *("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53", "-m", "512"),
            *("-display", "none", "-no-reboot", "-device", "qemu-xhci"),
            *("-kernel", IMAGE / "kernel", "-initrd", IMAGE / "initrd", "-append", kernel),
            # Only qemu is ever cut off, so the host need not flush what it was given.
            *("-drive", f"if=virtio,format=raw,cache=unsafe,file={self.card}"),
            *("-chardev", f"file,id=log,append=on,path={self.log}", "-serial", "chardev:log"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        for path in self.serial_ports:
            command += "-chardev", f"socket,id={path.name},path={path},server=on,wait=off"
            command += "-device", f"usb-serial,chardev={path.name}"
        with self.log.with_suffix(".qemu").open("w") as log:
            self.qemu = subprocess.Popen(tied(command), stdin=subprocess.DEVNULL, stderr=log)
        self.until(lambda: self._ssh("true").returncode == 0)
        self.until(lambda: self.show("multi-user.target", "ActiveState") == "active")
        return self

    def run(self, script, status=0):
        """As the user `pi`. Returns what it printed, on either stream."""
        done = self._ssh(f"bash -o pipefail -ec {shlex.quote(script)}")
        assert done.returncode == status, f"{script}\n{done.stdout}"
        return done.stdout.strip()

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} | sudo tee {path} >/dev/null")

    def upload(self, file):
        """Into the home folder."""
        with file.open("rb") as data:
            assert self._ssh(f"cat >{file.name}", data).returncode == 0

    def show(self, unit, key):
        return self.run(f"sudo systemctl show --value -p {key} {unit}")

    def journal(self, unit):
        return self.run(f"sudo journalctl -q -o cat -u {unit}")

    def until(self, condition, pause=3):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert self.qemu.poll() is None and time.monotonic() < deadline, f"see {self.log}"
            time.sleep(pause)
        return value

    def running(self, unit, instead_of=None):
        """Waits until the service has said that it is ready. Returns its process id."""

        def ready():
            lines = self.run(f"sudo systemctl show -p ActiveState,MainPID {unit}").split()
            state = dict(line.split("=") for line in lines)
            pid = state["MainPID"]
            return state["ActiveState"] == "active" and pid not in ("0", instead_of) and pid

        return self.until(ready)

    def shut_down(self):
        self._ssh("sudo systemctl poweroff")
        self.qemu.wait(PATIENCE)
        self.qemu = None

    def cut_power(self):
        """What the kernel has not written to the card is lost."""
        self.qemu.kill()
        self.qemu.wait()
        self.qemu = None

    def close(self):
        if self.qemu:
            journal = self._ssh("sudo journalctl -q -m -u 'pqcity*' -o short-monotonic").stdout
            self.log.with_suffix(".journal").write_text(journal)
            self.cut_power()
        self.card.unlink()

    def _ssh(self, command, stdin=subprocess.DEVNULL):
        options = {
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "QUIET",
            "BatchMode": "yes",
            "ConnectTimeout": 30,
            "KexAlgorithms": "curve25519-sha256",
            "IdentityAgent": "none",
            "IdentitiesOnly": "yes",
        }
        words = ["ssh", "-F/dev/null", *(f"-o{key}={value}" for key, value in options.items())]
        words += "-i", IMAGE / "key", "-p", self._ssh_port, "pi@127.0.0.1", command
        return subprocess.run(
            tied(words),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
