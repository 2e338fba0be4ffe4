// The two ways in which a check ends with no result.

/** The file proves nothing. The message completes "It proves nothing, because". */
export class Unproved extends Error {}

/** The proof may be sound, but this page cannot tell. The message is the algorithm's name. */
export class LacksAlgorithm extends Error {}

export const OTHER_ROOT = "it does not lead from that fingerprint";

export function demand(condition, reason) {
  if (!condition) throw new Unproved(reason);
}
