"""A baseline: a Telegraf that the user supplies, from plaintext MQTT into SQLite.

It keeps each observation's id, time and result, with no index and no JSON. It acknowledges a
message when it arrives, and not after its commit.
"""

import json
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep

from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError

from .baseline import TIMEOUT_SECONDS, Consumer

POLL_SECONDS = 0.01
_CONFIG = """
[agent]
metric_batch_size = 5000
metric_buffer_limit = 1000000
flush_interval = "100ms"
omit_hostname = true
skip_processors_after_aggregators = true

[[inputs.mqtt_consumer]]
servers = ["tcp://127.0.0.1:{port}"]
topics = ["plain/+"]
qos = 1
max_undelivered_messages = 5000
name_override = "readings"
data_format = "json"
json_query = "value"
json_string_fields = ["result"]
json_time_key = "phenomenonTime"
json_time_format = "2006-01-02T15:04:05Z07:00"

[[outputs.sql]]
driver = "sqlite"
data_source_name = {database}
init_sql = "PRAGMA journal_mode = WAL"
batch_transactions = true
"""
# Telegraf gets no other variable. Some releases of the Snowflake driver, which it links, would
# ask cloud providers' metadata addresses at the start.
_ENVIRONMENT = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}


@contextmanager
def consumer(program: Path, database: Path, port: int) -> Iterator[Consumer]:
    config, log = database.with_suffix(".conf"), database.with_suffix(".log")
    config.write_text(_CONFIG.format(port=port, database=json.dumps(str(database))))
    command = tied([program.resolve(), "--config", config])
    environment = _ENVIRONMENT | {"HOME": str(database.parent)}
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
        closing(sqlite3.connect(database)) as db,
    ):

        def wait_for(readings: int) -> None:
            deadline = monotonic() + TIMEOUT_SECONDS
            while process.poll() is None and monotonic() < deadline:
                with suppress(sqlite3.OperationalError):  # until Telegraf has made the table
                    if db.execute("SELECT 1 FROM readings WHERE rowid = ?", [readings]).fetchone():
                        return
                sleep(POLL_SECONDS)
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise PqcityError(
                f"{program} did not store the readings ({last}). It must be a Telegraf with "
                "inputs.mqtt_consumer, parsers.json, and `batch_transactions` in outputs.sql."
            )

        try:
            yield Consumer(process.pid, wait_for)
        finally:
            process.kill()
