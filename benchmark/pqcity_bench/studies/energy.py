"""Energy, from a counter in the hardware. It covers the whole package, whoever was running."""

from pathlib import Path

from ..machine import ROOT, read


class Meter:
    """Counts from when it is made: RAPL's packages, or failing that one hwmon counter."""

    def __init__(self, root: Path = ROOT) -> None:
        zones = (root / "sys/class/powercap").glob("intel-rapl:*")
        packages = [zone / "energy_uj" for zone in zones if read(zone / "name").startswith("pack")]
        # hwmon's counters may overlap, so they cannot be added up.
        others = sorted((root / "sys/class/hwmon").glob("hwmon*/energy*_input"))
        counters = list(filter(read, packages)) or list(filter(read, others))[:1]
        self._start = {path: int(read(path)) for path in counters}

    def microjoules(self) -> int | None:
        """None where there is no counter that we may read, or it has not moved."""
        total = 0
        for path, start in self._start.items():
            used = int(read(path) or start) - start
            if used < 0:
                used += int(read(path.with_name("max_energy_range_uj")) or -used)
            total += used
        return total or None
