// As in docs/protocol.md.
export const MAX_PROOF_BYTES = 16_000_000;
export const MAX_STATEMENT_BYTES = 256_000_000;
export const MAX_READINGS = 200_000;
export const MAX_CHECKPOINT_BATCHES = 10_000;
export const MAX_INTEGER = 2n ** 53n;
export const MAX_LABEL = 500; // characters in an id, or in the name of a source or a series
export const MAX_NESTING = 64; // of an observation's JSON
export const MAX_DEPTH = 1000; // of MessagePack
