"""The read-only level of OGC's conformance suite for SensorThings. `make test-ogc` fetches it."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from support.web import fill, served

pytestmark = pytest.mark.optional

# The suite's other two levels create entities.
SUITE = """<suite name="SensorThings">
  <parameter name="iut" value="{}/v1.1"/>
  <listeners><listener class-name="org.opengis.cite.sta10.SuiteFixtureListener"/></listeners>
  <test name="Level 1">
    <packages><package name="org.opengis.cite.sta10.sensingCore"/></packages>
  </test>
</suite>"""


def test_all_six_pass(server, tmp_path):
    fill(server)
    with served(server) as url:
        (tmp_path / "suite.xml").write_text(SUITE.format(url))
        java = ["java", "-cp", f"{os.environ['OGC_JARS']}/*", "org.testng.TestNG", "suite.xml"]
        done = subprocess.run(java, cwd=tmp_path, capture_output=True, text=True)
    report = ElementTree.parse(tmp_path / "test-output" / "testng-results.xml").getroot()
    failures = [each.text.strip() for each in report.iter("message")]
    assert (report.get("passed"), report.get("total"), failures) == ("6", "6", []), done.stdout
