// Checks a proof as docs/protocol.md describes it, and shares no code with `pqcity verify`.
import { utf8ToBytes } from "@noble/hashes/utils.js";
import { algorithm } from "./algorithms.js";
import { checkFormat1 } from "./format1.js";
import { checkFormat2 } from "./format2.js";
import { same } from "./keys.js";
import { MAX_PROOF_BYTES } from "./limits.js";
import { interpret } from "./observation.js";
import { judge, stretchAt } from "./overlay.js";
import { demand } from "./refusals.js";

const FORMATS = [
  { line: utf8ToBytes("pqcity proof 1\n"), check: checkFormat1 },
  { line: utf8ToBytes("pqcity proof 2\n"), check: checkFormat2 },
];
const UNNAMED = { name: null, unit: null, noData: null, stretches: [] };

/** Returns what the proof shows, with its readings in order of time. Throws one of the refusals. */
export async function verify(proof, trusted, progress = () => {}) {
  const format = FORMATS.find(({ line }) => same(proof.subarray(0, line.length), line));
  demand(format, "it is not a pqcity proof of format 1 or 2");
  demand(proof.length <= MAX_PROOF_BYTES, "it is larger than the 16 MB that a proof may have");
  const proved = await format.check(proof.subarray(format.line.length), trusted, progress);
  const names = new Map(proved.names.map((each) => [seriesKey(each), each]));
  const readings = proved.readings.map((each) => explained(each, names.get(seriesKey(each))));
  readings.sort((a, b) => (a.time ?? Number.MAX_VALUE) - (b.time ?? Number.MAX_VALUE));
  const { node, countersigned, range } = proved;
  return { node, countersigned, range, readings, algorithms: algorithmsOf(proved) };
}

export const seriesKey = ({ source, series }) => JSON.stringify([source, series]);

function explained(reading, { name, unit, noData, stretches } = UNNAMED) {
  const facts = interpret(reading.body);
  const stretch = stretchAt(stretches, facts.time);
  return {
    ...reading,
    ...facts,
    ...judge(facts.value, noData, stretch),
    name,
    unit,
    noData,
    stretch,
  };
}

function algorithmsOf({ chain, identities, readings }) {
  const distinct = (names) => [...new Set(names)].sort();
  const used = {
    root: distinct(chain.map(({ key }) => key.algorithm)),
    identity: distinct(identities),
    signature: distinct(readings.map((reading) => reading.algorithm)),
  };
  const parts = Object.values(used).flatMap((names) =>
    names.flatMap((name) => algorithm(name).parts ?? []),
  );
  return { ...used, hash: ["SHA-256", "SHA-512"], parts: distinct(parts) };
}
