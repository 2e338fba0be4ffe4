"""What a measurement ran on. What cannot be read is empty or None, never guessed."""

import os
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

from msgspec import Struct

ROOT = Path("/")

_PACKAGES = re.compile(r"pqcity.*|cryptography|pqcrypto|pycryptodome|zstandard|paho-mqtt")
_FEATURES = ("aes", "vaes", "avx2", "avx512f", "sha_ni", "neon", "asimd", "sha2", "sha3")
_USER_AND_SYSTEM_TIME = slice(11, 13)  # of the fields after the name in /proc/PID/stat
_ARM_CORES = {
    "0xc07": "Cortex-A7",
    "0xd03": "Cortex-A53",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
}


class Machine(Struct, kw_only=True):
    device: str
    """The name that the user gave; failing that the board, or the CPU. Never the host's name."""
    date: str
    board: str = ""
    cpu: str = ""
    cores: int
    features: str = ""
    virtual: bool = False
    memory_mb: int | None = None
    governor: str = ""
    throttling: str = ""
    temperature_c: float | None = None
    load: float
    """The one-minute load average: above zero, something else was running."""
    system: str = ""
    versions: str = ""


def describe(device: str | None = None, root: Path = ROOT) -> Machine:
    cpuinfo = read(root / "proc/cpuinfo")
    board = read(root / "proc/device-tree/model").rstrip("\0")
    cpu = _ARM_CORES.get(_field(cpuinfo, "CPU part")) or _field(cpuinfo, "model name")
    flags = (_field(cpuinfo, "flags") or _field(cpuinfo, "Features")).split()
    memory = _kilobytes(root / "proc/meminfo", "MemTotal")
    heat = read(root / "sys/class/thermal/thermal_zone0/temp")
    found = {f"{d.name} {d.version}" for d in distributions() if _PACKAGES.fullmatch(d.name or "")}
    return Machine(
        device=device or re.sub(r" Rev [\d.]+$|\((R|TM)\)", "", board or cpu) or platform.machine(),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        board=board,
        cpu=cpu,
        cores=cores(),
        features=" ".join(name for name in _FEATURES if name in flags),
        virtual="hypervisor" in flags,
        memory_mb=memory and memory // 1024,
        governor=read(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        throttling=throttling(root),
        temperature_c=int(heat) / 1000 if heat else None,
        load=round(os.getloadavg()[0], 2),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        versions=", ".join([f"Python {platform.python_version()}", *sorted(found)]),
    )


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def throttling(root: Path = ROOT) -> str:
    """The Pi firmware's flags or Intel's count of thermal events, both since boot."""
    for path in root.glob("sys/devices/platform/soc*/*firmware/get_throttled"):
        if flags := read(path):
            return f"flags 0x{flags}" if int(flags, 16) else "none"
    counters = root.glob("sys/devices/system/cpu/cpu*/thermal_throttle/core_throttle_count")
    if counts := [int(read(path) or 0) for path in counters]:
        return f"{sum(counts)} events" if any(counts) else "none"
    return ""


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in read(path).split()]


def cpu_seconds(*pids: int) -> float:
    """In all their threads. A process that has ended counts for nothing."""
    stats = (read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split() for pid in pids)
    ticks = sum(int(field) for stat in stats for field in stat[_USER_AND_SYSTEM_TIME])
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_kb(pid: int) -> int:
    """The process's peak resident memory, or 0 where that cannot be read."""
    return _kilobytes(Path(f"/proc/{pid}/status"), "VmHWM") or 0


def _kilobytes(path: Path, name: str) -> int | None:
    """A line of /proc/meminfo or /proc/PID/status."""
    value = _field(read(path), name)
    return int(value.split()[0]) if value else None


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _field(text: str, name: str) -> str:
    match = re.search(rf"^{name}[ \t]*:[ \t]*(.*)", text, re.MULTILINE)
    return match[1] if match else ""
