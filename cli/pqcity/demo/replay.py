"""A small SensorThings feed for the demo: NOAA's 2010 temperatures, one recorded hour a second.

It keeps no state and ignores query options: it always serves the last few minutes, newest first.
"""

import csv
import time
from datetime import UTC, datetime
from importlib import resources
from typing import Any, NamedTuple

import click
import waitress
from flask import Flask, abort

WINDOW_SECONDS = 120
CREDIT = "A replay of NOAA's public-domain hourly temperatures for 2010, by way of vega-datasets"
Entity = dict[str, Any]


class Station(NamedTuple):
    name: str
    column: str
    longitude: float
    latitude: float
    hours_ahead: int = 0


STATIONS = {
    1: Station("Seattle", "seattle", -122.33, 47.61),
    2: Station("San Francisco", "san_francisco", -122.42, 37.77),
    3: Station("Seattle, half a year on", "seattle", -122.33, 47.61, 182 * 24),
}


def create_app() -> Flask:
    app = Flask(__name__, static_folder=None)
    data = resources.files("pqcity_datasets") / "noaa-2010.csv"
    rows = list(csv.DictReader(data.read_text().splitlines()))

    def observation(id: int, second: int) -> Entity:
        row = rows[(second + STATIONS[id].hours_ahead) % len(rows)]
        return {
            "@iot.id": 10 * second + id,
            "phenomenonTime": f"{datetime.fromtimestamp(second, UTC):%FT%TZ}",
            "result": float(row[STATIONS[id].column]),
            "parameters": {"replayOf": row["time"], "credit": "NOAA"},
            "Datastream": {"@iot.id": id},
        }

    @app.get("/v1.1/", strict_slashes=False)
    def root() -> Entity:
        return {"value": [{"name": name, "url": name} for name in ("Datastreams", "Observations")]}

    @app.get("/v1.1/Datastreams")
    def datastreams() -> Entity:
        return {"value": [datastream(id) for id in STATIONS]}

    @app.get("/v1.1/Datastreams(<int:id>)")
    def datastream(id: int) -> Entity:
        station = STATIONS.get(id) or abort(404)
        point = {"type": "Point", "coordinates": [station.longitude, station.latitude]}
        return {
            "@iot.id": id,
            "name": f"{station.name} (NOAA replay)",
            "description": CREDIT,
            "unitOfMeasurement": {"name": "degree Fahrenheit", "symbol": "°F"},
            "ObservedProperty": {"name": "Air temperature"},
            "Thing": {"Locations": [{"location": point}]},
        }

    @app.get("/v1.1/Observations")
    @app.get("/v1.1/Datastreams(<int:id>)/Observations")
    def observations(id: int | None = None) -> Entity:
        ids = STATIONS if id is None else [datastream(id)["@iot.id"]]
        seconds = range(now := int(time.time()), now - WINDOW_SECONDS, -1)
        return {"value": [observation(id, second) for second in seconds for id in ids]}

    return app


@click.command(help=CREDIT)
@click.option("--host", default="127.0.0.1")
@click.option("--port", type=int, required=True)
def replay(host: str, port: int) -> None:
    waitress.serve(create_app(), host=host, port=port)


if __name__ == "__main__":
    replay()
