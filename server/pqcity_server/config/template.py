"""The `server.toml` that `server init` writes."""

TEMPLATE = """\
# The server's settings. A line that starts with # shows the default; remove the # to change it.
# Addresses, ports, [broker], [web] and the database take a restart. The rest applies in seconds.

# The name or address at which nodes reach this machine. Unless it is loopback, the server listens
# on every interface and the broker speaks TLS.
host = {host}
http_port = {http_port}
mqtt_port = {mqtt_port}
web_port = {web_port}
{database}
# The UDP port for nodes with transport = "coap". It is closed unless this is set.
{coap_port}

# The zone in which pages, notices and workbooks show times, such as "Europe/Berlin".
# zone = "UTC"

# The pair for nodes that name none.
{kem}
{signature}

# What the rest stands on. A running city takes a new root with `pqcity server rotate --root`.
{enrolment_kem}
{root_signature}
{identity_signature}

# What all of these may be, by status or by name. Classical and broken ones count only by name.
{allow}

# rotate_days = 7
# grace_days = 2

# Readings are kept for good unless this is set. Hourly roll-ups always are.
# retention_days = 365

# Where notices of crossed thresholds and faults go, as Apprise URLs. Try `pqcity server notify`.
# notify = ["mailtos://user:password@example.org", "json://alarms.example.org/pqcity"]

# What the map is drawn on: a GeoJSON or PMTiles file in this folder.
# [map]
# file = "city.pmtiles"

# Sends readings on. The types are webhook, influx, mqtt and sensorthings. Repeat the section.
# [[forward]]
# type = "influx"
# url = "http://localhost:8086/write?db=city"
# district = "Old town"

# Names, units and limits of series. Repeat the section; leave `series` out to cover a whole node.
# [[series]]
# node = "pi-*"
# series = "42"
# name = "Market square, air temperature"
# district = "Old town"
# high = 35
# public = true
# valid = [-40, 60]
# calibration = [{{ since = 2026-03-01, gain = 1.02, offset = -0.4 }}]

# A limit on the mean of "1h", "8h", "day" or "year", and how often a year it may be passed.
# [[limit]]
# property = "NO2"
# unit = "µg/m³"
# mean = "1h"
# high = 200
# allowed = 18

# Settings for the nodes whose names match. Later sections win, and node.toml wins over all.
# [[node]]
# match = "north-*"
# kem = "ML-KEM-1024"
# [[node.source]]
# url = "https://sensors.example.org/v1.1"
"""
