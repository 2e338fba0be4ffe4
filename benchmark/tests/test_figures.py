"""The workload, the statistics, and what is read from the hardware."""

import json
from pathlib import Path

import pytest
import zstandard

from pqcity_bench import machine, units, workload
from pqcity_bench.stats import summarise, welch
from pqcity_bench.studies.energy import Meter
from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret

SAMPLE = Path(__file__).parents[3] / "shared/samples/toronto-observations.json"


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_observations_are_distinct_readable_and_of_one_size():
    made = [*workload.observations(2000), *workload.observations(10, start=8_799_990)]
    facts = [interpret(text) for text in made]
    assert {len(text) for text in made} == {427}
    assert len({fact.key for fact in facts}) == len(made)
    assert all(fact.time and fact.value and not fact.zoneless for fact in facts)
    assert json.loads(workload.page())["value"] == [json.loads(text) for text in made[:100]]


@pytest.mark.skipif(not SAMPLE.exists(), reason="the recorded sample is not here")
def test_the_payload_has_the_real_feeds_fields_and_compresses_like_it():
    real = json.loads(SAMPLE.read_bytes())["value"]
    assert list(json.loads(workload.observation(0))) == list(real[0])
    theirs = zstandard.compress(json.dumps({"value": real}, separators=(",", ":")).encode(), 1)
    assert len(zstandard.compress(workload.page(), 1)) == pytest.approx(len(theirs), rel=0.1)


def test_a_summary_counts_an_outlier_and_keeps_it():
    summary = summarise([[1000 * n for n in (*range(1, 20), 1000)]])
    assert summary.pop("ci_low_us") is summary.pop("ci_high_us") is None
    expected = {"runs": 20, "mean_us": 59.5, "median_us": 10.5, "p95_us": 19, "outliers": 1}
    assert summary == pytest.approx(expected | {"rounds": 1, "deviation_us": 221.439}, abs=0.001)


@pytest.mark.parametrize("runs", [1, 100])
def test_the_interval_is_across_rounds_however_many_runs_each_has(runs):
    summary = summarise([[1000 * mean] * runs for mean in (98, 99, 100, 101, 102)])
    margin = 2.776 * 2.5**0.5 / 5**0.5
    assert summary["ci_low_us"] == pytest.approx(100 - margin, abs=0.05)
    assert summary["ci_high_us"] == pytest.approx(100 + margin, abs=0.05)


def test_one_run_claims_no_spread_and_equal_times_no_outliers():
    assert summarise([[5000]]) == {"runs": 1, "rounds": 1, "mean_us": 5, "median_us": 5}
    assert summarise([[5000] * 9])["outliers"] == 0


def test_welch_does_not_pool_the_variances():
    assert welch([1, 2, 3], [2, 6, 10, 14]) == pytest.approx((-6, (1 / 3 + 80 / 3 / 4) ** 0.5))


def test_a_throttled_pi_is_described(tmp_path):
    files = {
        "proc/cpuinfo": "Features\t: fp asimd crc32\nCPU part\t: 0xd03\n",
        "proc/device-tree/model": "Raspberry Pi Zero 2 W Rev 1.0\0",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "ondemand\n",
        "sys/devices/platform/soc/soc:firmware/get_throttled": "50005\n",
        "sys/class/thermal/thermal_zone0/temp": "81200\n",
    }
    pi = machine.describe(root=tree(tmp_path, files))
    assert (pi.device, pi.cpu, pi.features) == ("Raspberry Pi Zero 2 W", "Cortex-A53", "asimd")
    assert (pi.governor, pi.throttling, pi.temperature_c) == ("ondemand", "flags 0x50005", 81.2)
    assert "cryptography " in pi.versions


def test_nothing_is_invented_where_nothing_can_be_read(tmp_path):
    bare = machine.describe(root=tmp_path)
    assert (bare.governor, bare.throttling, bare.temperature_c) == ("", "", None)
    assert Meter(tmp_path).microjoules() is None


def test_rapl_counts_packages_once_and_across_a_wrap(tmp_path):
    zone, part = "sys/class/powercap/intel-rapl:0", "sys/class/powercap/intel-rapl:0:0"
    files = {f"{zone}/name": "package-0", f"{zone}/max_energy_range_uj": "1000"}
    files |= {f"{part}/name": "core", f"{zone}/energy_uj": "900", f"{part}/energy_uj": "0"}
    meter = Meter(tree(tmp_path, files))
    assert meter.microjoules() is None
    tree(tmp_path, {f"{zone}/energy_uj": "50", f"{part}/energy_uj": "70"})
    assert meter.microjoules() == 150


def test_hwmon_stands_in_for_rapl(tmp_path):
    meter = Meter(tree(tmp_path, {"sys/class/hwmon/hwmon2/energy1_input": "10"}))
    tree(tmp_path, {"sys/class/hwmon/hwmon2/energy1_input": "52"})
    assert meter.microjoules() == 42


def test_units():
    assert [*map(units.parse_size, ("16GB", "0.5 gb", "1k", "7"))] == [16e9, 5e8, 1000, 7]
    assert [*map(units.duration, (2.5, 999.7, 234e3, 4.2e10))] == [
        "2.5 µs",
        "1 ms",
        "234 ms",
        "42,000 s",
    ]
    assert [*map(units.count, (12, 1_234_567))] == ["12", "1.23 million"]
    assert [*map(units.ratio, (1.04, 12.4, 3371))] == ["1.0 times", "12 times", "3,370 times"]
    for wrong in ("", "0", "-1GB", "lots", "2TB"):
        with pytest.raises(PqcityError, match="like 500MB"):
            units.parse_size(wrong)
