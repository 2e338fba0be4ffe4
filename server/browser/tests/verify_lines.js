// Reads lines of a fingerprint and a proof, both in hexadecimal. For each it prints one line: the
// status with which `pqcity verify` should exit, and what it should print, with times in seconds.
import { webcrypto } from "node:crypto";
import { createInterface } from "node:readline";
import { LacksAlgorithm, Unproved } from "../src/proof/refusals.js";

globalThis.crypto ??= webcrypto; // which Node.js 18 does not set
const { verify } = await import("../src/proof/verify.js");

const finite = (seconds) => (Number.isFinite(seconds) ? seconds : null);
// JSON has no infinity.
const spelled = (_, value) =>
  typeof value === "number" && finite(value) === null ? { float: `${value}` } : value;

function printed({ node, countersigned, range, readings, algorithms }) {
  const rows = readings.map(({ stretch, ...reading }) => ({
    node,
    source: reading.source,
    series: reading.series,
    name: reading.name,
    unit: reading.unit,
    observation_id: reading.id,
    time: reading.time,
    value: reading.value,
    json: Buffer.from(reading.body).toString("hex"),
    received: finite(reading.received),
    revoked: finite(reading.revoked),
    signature: reading.algorithm,
    epoch: reading.epoch,
    sequence: reading.sequence,
    position: reading.position,
    published_value: reading.published,
    value_flag: reading.flag,
    mark_reason: stretch.reason,
    gain: stretch.gain,
    offset: stretch.gain === null ? null : stretch.offset,
    valid_low: stretch.validLow,
    valid_high: stretch.validHigh,
  }));
  const whole = { countersigned: finite(countersigned), algorithms, readings: rows };
  if (!range) return whole;
  const { source, series, since, until, gaps, asOf } = range;
  const times = { since: finite(since), until: finite(until), as_of: finite(asOf) };
  return { node, source, series, ...times, complete: !gaps.length, gaps, ...whole };
}

async function answer(trusted, proof) {
  try {
    const shown = await verify(proof, trusted);
    return [shown.countersigned === null ? 3 : 0, printed(shown)];
  } catch (error) {
    if (error instanceof LacksAlgorithm) return ["lacks", error.message];
    if (error instanceof Unproved) return [1, error.message];
    return ["crash", error.stack];
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const parts = line.split(" ").map((hex) => new Uint8Array(Buffer.from(hex, "hex")));
  console.log(JSON.stringify(await answer(...parts), spelled));
}
