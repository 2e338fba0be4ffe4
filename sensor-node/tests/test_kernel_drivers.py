"""Each driver's files, as its source writes them, and the true value that they stand for."""

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.attached import describe
from pqcity_node.inputs.base import sysfs
from support.sensors import HWMON, IIO, W1, Bench, hwmon_device, iio_device, probe


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "RETRY_SECONDS", 0)
    return Bench(tmp_path)


def with_units(bench):
    units = {series: info.get("unit") for series, info in bench.series().items()}
    return {series: (value, units[series]) for series, value in bench.latest().items()}


@pytest.mark.parametrize(
    ("chip", "channel", "files", "value", "unit"),
    [
        ("sgp30", "concentration_co2", {"input": "0.001240"}, 1240, "ppm"),
        ("sgp30", "concentration_voc", {"input": "0.000000125"}, 0.125, "ppm"),
        ("sgp30", "concentration_h2", {"raw": 13119}, 13119, None),
        ("ccs811", "concentration_co2", {"raw": 1240, "scale": "0.000100"}, 1240, "ppm"),
        ("ccs811", "concentration_voc", {"raw": 125, "scale": "0.000000100"}, 0.125, "ppm"),
        ("sgp40", "concentration", {"input": "101.500000"}, 101.5, None),
        ("sps30", "massconcentration_pm10", {"input": "7.25", "scale": "0.01"}, 7.25, "µg/m³"),
        ("mcp3426", "voltage1", {"raw": -12000, "scale": "0.000062500"}, -0.75, "V"),
        ("mcp3426", "voltage1", {"raw": -12000, "scale": "0.062500"}, -0.75, "V"),
        ("mcp3202", "voltage0", {"raw": 2048, "scale": "0.805664062"}, 1.649999999, "V"),
        ("apds9960", "proximity", {"raw": 200, "scale": 4}, 200, None),
        ("apds9960", "intensity_red", {"raw": 31, "scale": 16}, 31, None),
        ("hts221", "temp", {"raw": 100, "offset": "1000.5", "scale": "0.02"}, 22.01, "°C"),
        ("hts221", "humidityrelative", {"raw": -900, "offset": -9100, "scale": -0.004}, 40, "%"),
        ("hdc3020", "humidityrelative", {"raw": 32768, "scale": "0.001525878"}, 49.9999703, "%"),
        ("hdc3020", "humidityrelative", {"raw": 32768, "scale": "1.525878906"}, 49.99999999, "%"),
        ("bme680", "pressure", {"input": "98.7"}, 987, "hPa"),
        ("bme680", "pressure", {"input": "987"}, 987, "hPa"),
        ("as73211", "temp", {"raw": 1838, "offset": "-66.9", "scale": "0.05"}, 25, "°C"),
        ("bno055", "magn_x", {"raw": 768, "offset": 0, "scale": "0.00625"}, 48, "µT"),
        ("bno055", "temp", {"input": 251000}, -5, "°C"),
        ("bno055", "temp", {"input": 31000}, 31, "°C"),
        ("bno055", "rot_yaw", {"raw": 1440, "scale": "0.0625"}, 90, "°"),
        ("max31856", "temp", {"raw": 32000, "scale": "7.8125"}, 250, "°C"),
    ],
)
def test_an_iio_chip(bench, tmp_path, chip, channel, files, value, unit):
    files = {f"in_{channel}_{name}": text for name, text in files.items()}
    iio_device(tmp_path, 0, "1-0040", name=chip, **files)
    bench.read(type="iio", path=IIO)
    assert with_units(bench) == {f"{chip}@1-0040/{channel}": (value, unit)}


def test_a_driver_that_calls_its_device_by_the_address_is_known_by_its_chip(bench, tmp_path):
    adc = iio_device(tmp_path, 0, "1-0068", name="1-0068", in_voltage2_raw=700)
    (adc / "in_voltage2_scale").write_text("0.001000000\n")
    (adc.resolve().parent / "name").write_text("mcp3424\n")
    air = iio_device(tmp_path, 1, "1-005a", name="1-005a", in_concentration_co2_input="0.000450")
    (air.resolve().parent / "name").write_text("ams-iaq-core\n")
    bench.read(type="iio", path=IIO)
    assert bench.latest() == {"1-0068/voltage2": 0.7, "1-005a/concentration_co2": 450}


def test_a_quaternion_does_not_take_the_scale_of_angles(bench, tmp_path):
    files = {"in_rot_quaternion_raw": "8192 -8192 8192 8192", "in_rot_scale": "0.0625"}
    iio_device(tmp_path, 0, "1-0029", name="bno055", **files)
    bench.read(type="iio", path=IIO)
    assert list(with_units(bench).values()) == [(v, None) for v in (0.5, -0.5, 0.5, 0.5)]


def test_only_a_converter_without_a_reference_gives_counts_when_its_scale_fails(bench, tmp_path):
    for number, chip in enumerate(["mcp3008", "ads1015"]):
        device = iio_device(tmp_path, number, f"spi0.{number}", name=chip, in_voltage3_raw=512)
        (device / "in_voltage_scale").mkdir()  # so that reading it fails
    bench.read(type="iio", path=IIO)
    assert with_units(bench) == {"mcp3008@spi0.0/voltage3": (512, None)}
    assert "ads1015@spi0.1/voltage3 cannot be read" in bench.problem()


@pytest.mark.parametrize(
    ("scratchpad", "millidegrees", "outcome"),
    [
        ("00 19 90 17 f0 ff ff ff 00", 400_000, 400),
        ("50 05 90 17 f0 ff ff ff 00", 85_000, 85),
        ("fd 7f 91 17 f0 ff ff ff 00", 2_047_750, "is open"),
        ("01 00 92 17 f0 ff ff ff 00", 0, "shorted to ground"),
        ("91 01 94 17 f0 ff ff ff 00", 25_000, "shorted to the supply"),
        ("91 01 4b 46 70 ff 0f 10 00", 25_062, 25.062),  # a DS1825, whose bit 0 is data
        ("ff 07 4b 46 70 ff 01 10 00", 127_937, "outside its range"),
    ],
)
def test_a_thermocouple(bench, tmp_path, scratchpad, millidegrees, outcome):
    probe(tmp_path, "3b-01", millidegrees, scratchpad=scratchpad)
    if isinstance(outcome, str):
        with pytest.raises(PqcityError, match=outcome):
            bench.read(type="w1", path=W1)
        assert (bench.backlog(), bench.summary().lost) == (0, 1)
    else:
        bench.read(type="w1", path=W1)
        assert bench.latest() == {"3b-01": outcome}


def test_hardware_monitors(bench, tmp_path):
    air = {"temp1_input": -4250, "temp1_max": 130000, "humidity1_input": 61500}
    hwmon_device(tmp_path, 3, "1-0044", name="sht3x", **air)
    supply = {"in1_input": 12050, "curr1_input": -350, "power1_input": 4217500}
    hwmon_device(tmp_path, 1, "1-0040", name="ina238", label="panel", **supply)
    fans = {"fan1_input": 2400, "fan2_input": 0, "fan2_fault": 1, "fan3_input": 0, "fan3_enable": 0}
    hwmon_device(tmp_path, 2, "1-002f", name="emc2305", **fans)
    hwmon_device(tmp_path, 0, "thermal_zone0", name="cpu_thermal", temp1_input=51000)
    hwmon_device(tmp_path, 4, "3b-01", name="w1_slave_temp", temp1_input=2047750)
    hwmon_device(tmp_path, 5, "1-0048", name="tmp102", temp1_input="")
    bench.read(type="hwmon", name="hwmon", path=HWMON)
    assert with_units(bench) == {
        "sht3x@1-0044/temp1": (-4.25, "°C"),
        "sht3x@1-0044/humidity1": (61.5, "%"),
        "panel/in1": (12.05, "V"),
        "panel/curr1": (-0.35, "A"),
        "panel/power1": (4.2175, "W"),
        "emc2305@1-002f/fan1": (2400, "rpm"),
    }
    assert bench.tally("hwmon").count == 2
    assert "fan2 reports a fault" in bench.problem() and "temp1 cannot be" in bench.problem()
    (listed,) = describe(tmp_path, [], tmp_path)
    assert 'type = "hwmon"' in listed and "# panel/in1: 12.05 V (voltage)" in listed
