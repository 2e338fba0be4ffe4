// A proof of format 2: a statement that the server's root countersigned.
import { sha512 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { decodeFile, followRoots, Hash, hasSigned, Key, KeyId, keyId, Root, same } from "./keys.js";
import { MAX_CHECKPOINT_BATCHES, MAX_READINGS, MAX_STATEMENT_BYTES } from "./limits.js";
import { merkleRoot, NOT_SIGNED } from "./merkle.js";
import {
  boolean,
  bytes,
  decode,
  encode,
  integer,
  list,
  MALFORMED,
  number,
  orNil,
  struct,
  text,
} from "./msgpack.js";
import { PLAIN } from "./overlay.js";
import { demand } from "./refusals.js";
import {
  BatchIds,
  byId,
  endorsedKey,
  KIND,
  Label,
  NodeName,
  openSeal,
  Salt,
  Seal,
} from "./seals.js";
import { decompress } from "./zstd.js";

const File = struct({ roots: list(Root), statement: bytes, signature: bytes });
const Range = struct(
  {
    source: orNil(Label),
    series: orNil(Label),
    since: number,
    until: number,
    gaps: list(text),
    asOf: orNil(number),
  },
  { gaps: [], asOf: null },
);
const Stretch = struct(
  {
    since: number,
    until: number,
    gain: orNil(number),
    offset: number,
    wraps: boolean,
    validLow: orNil(number),
    validHigh: orNil(number),
    mark: orNil(text),
    reason: orNil(text),
  },
  PLAIN,
);
const Name = struct(
  {
    source: Label,
    series: Label,
    name: orNil(text),
    unit: orNil(text),
    noData: orNil(number),
    stretches: list(Stretch),
  },
  { noData: null, stretches: [] },
);
const Excerpt = struct(
  {
    source: Label,
    epoch: integer,
    sequence: integer,
    count: integer,
    received: number,
    card: integer,
    records: list(
      struct({ position: integer, salt: Salt, kind: integer, series: Label, body: bytes }),
    ),
    path: list(Hash),
    seal: orNil(Seal),
  },
  { seal: null },
);
const Statement = struct(
  {
    node: NodeName,
    time: number,
    range: orNil(Range),
    cards: list(struct({ identity: Key, revoked: orNil(number) })),
    keys: list(struct({ card: integer, sync: bytes, endorsement: bytes })),
    names: list(Name),
    groups: list(
      struct(
        { checkpoint: orNil(Excerpt), batches: list(Excerpt), path: list(Hash) },
        { path: [] },
      ),
    ),
    branchRoots: list(KeyId),
  },
  { branchRoots: [] },
);
const Chained = struct({
  previous: orNil(Hash),
  ranges: list(struct({ epoch: integer, first: integer, count: integer })),
  root: Hash,
});

/** `progress` is awaited now and then, with the share of the work that is done. */
export async function checkFormat2(content, trusted, progress) {
  const file = decodeFile(content, File);
  const chain = await followRoots(file.roots, trusted);
  const signed = sha512(encode([file.roots, file.statement]));
  const isCountersigned = await hasSigned(chain.at(-1).key, "2 proof", signed, file.signature);
  demand(isCountersigned, "the server did not sign it as it stands");
  const statement = decode(decompress(file.statement, MAX_STATEMENT_BYTES), Statement);
  const { node, range, cards, groups, names } = statement;
  const batches = groups.flatMap((group) => group.batches);
  const count = batches.reduce((sum, batch) => sum + batch.records.length, 0);
  demand(count <= MAX_READINGS, "it holds too many readings");
  demand(range || count === 1, MALFORMED);

  const signerOf = await sealChecker(statement, file.roots);
  const readings = [];
  for (const group of groups) {
    const covering = group.checkpoint && (await signerOf(group.checkpoint));
    if (group.checkpoint) checkCovered(group);
    for (const batch of group.batches) {
      const algorithm = covering ?? (await signerOf(batch));
      demand(cards[batch.card], MALFORMED);
      const { source, epoch, sequence, received } = batch;
      const shared = { source, epoch, sequence, received, revoked: cards[batch.card].revoked };
      for (const record of batch.records) readings.push({ ...record, ...shared, algorithm });
      await progress(readings.length / count);
    }
  }
  demand(
    readings.every(({ kind }) => kind === KIND.reading),
    "it holds a record that is no reading",
  );
  const identities = statement.keys.map(({ card }) => cards[card].identity.algorithm);
  return { node, countersigned: statement.time, range, chain, identities, names, readings };
}

/** Gives a function that checks an excerpt against its seal, and returns the seal's algorithm. */
async function sealChecker({ node, cards, keys, branchRoots }, chain) {
  const roots = new Set([...chain.map(({ key }) => keyId(key)), ...branchRoots.map(bytesToHex)]);
  const endorsed = [];
  for (const { card, sync, endorsement } of keys) {
    demand(cards[card], MALFORMED);
    endorsed.push(await endorsedKey(node, cards[card].identity, sync, endorsement));
  }
  const signers = byId(endorsed);
  return async (excerpt) => {
    demand(excerpt.seal, NOT_SIGNED);
    const sealed = await openSeal(excerpt.seal, node, signers, roots);
    demand(sealed.count === excerpt.count && same(sealed.root, rootOf(excerpt)), NOT_SIGNED);
    return sealed.algorithm;
  };
}

function rootOf({ source, epoch, sequence, count, records, path }) {
  const leaves = records.map(({ position, salt, kind, series, body }) => [
    position,
    encode([salt, source, epoch, sequence, position, kind, series, body]),
  ]);
  return merkleRoot(count, leaves, path);
}

/** The group's checkpoint must sign for each of its batches. */
function checkCovered({ checkpoint, batches, path }) {
  const [{ kind, body }] = checkpoint.records;
  const ids = batches.map((batch) =>
    encode([batch.epoch, batch.sequence, batch.count, rootOf(batch)]),
  );
  if (kind === KIND.listedCheckpoint) {
    const listed = new Set(decode(body, BatchIds).map((id) => bytesToHex(encode(id))));
    demand(
      ids.every((id) => listed.has(bytesToHex(id))),
      NOT_SIGNED,
    );
    return;
  }
  demand(kind === KIND.chainedCheckpoint, NOT_SIGNED);
  const { ranges, root } = decode(body, Chained);
  const size = ranges.reduce((sum, range) => sum + range.count, 0);
  demand(size <= MAX_CHECKPOINT_BATCHES && ranges.every(({ count }) => count), MALFORMED);
  const covered = ranges.flatMap(({ epoch, first, count }) =>
    Array.from({ length: count }, (_, step) => `${epoch} ${BigInt(first) + BigInt(step)}`),
  );
  const places = new Map(covered.map((name, place) => [name, place]));
  const leaves = batches.map(({ epoch, sequence }, at) => [
    places.get(`${epoch} ${sequence}`) ?? size,
    ids[at],
  ]);
  demand(same(merkleRoot(size, leaves, path), root), NOT_SIGNED);
}
