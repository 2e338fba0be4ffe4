// A proof of format 1: one reading, with no countersignature.
import {
  decodeFile,
  fingerprint,
  followRoots,
  Hash,
  hasSigned,
  Key,
  keyId,
  Root,
  same,
} from "./keys.js";
import { merkleRoot, NOT_SIGNED } from "./merkle.js";
import { bytes, decode, integer, list, orNil, struct } from "./msgpack.js";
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

const Branch = struct({ leaf: bytes, path: list(Hash) });
const File = struct({
  roots: list(Root),
  card: struct({
    certificate: struct({ subject: bytes, signature: bytes }),
    sync: bytes,
    endorsement: bytes,
  }),
  seal: Seal,
  checkpoint: orNil(Branch),
  reading: Branch,
});
const Subject = struct({ node: NodeName, identity: Key, root: Hash });
const Leaf = struct({
  salt: Salt,
  source: Label,
  epoch: integer,
  sequence: integer,
  position: integer,
  kind: integer,
  series: Label,
  body: bytes,
});

export async function checkFormat1(content, trusted) {
  const file = decodeFile(content, File);
  const chain = await followRoots(file.roots, trusted);
  const { node, identity } = await certified(file.card.certificate, chain.at(-1).key);
  const key = await endorsedKey(node, identity, file.card.sync, file.card.endorsement);
  const roots = new Set(file.roots.map((root) => keyId(root.key)));
  const sealed = await openSeal(file.seal, node, byId([key]), roots);
  const leaf = decode(file.reading.leaf, Leaf);
  let batches = [sealed];
  if (file.checkpoint) {
    const checkpoint = decode(file.checkpoint.leaf, Leaf);
    demand(checkpoint.kind === KIND.listedCheckpoint, NOT_SIGNED);
    demand(holds(sealed, checkpoint, file.checkpoint), NOT_SIGNED);
    const isOurs = (id) => id.epoch === leaf.epoch && id.sequence === leaf.sequence;
    batches = decode(checkpoint.body, BatchIds).filter(isOurs);
  }
  demand(
    batches.some((batch) => holds(batch, leaf, file.reading)),
    NOT_SIGNED,
  );
  demand(leaf.kind === KIND.reading, "it holds a record that is no reading");
  return {
    node,
    countersigned: null,
    range: null,
    chain,
    identities: [identity.algorithm],
    names: [],
    readings: [{ ...leaf, algorithm: sealed.algorithm, received: null, revoked: null }],
  };
}

async function certified({ subject: encoded, signature }, root) {
  const subject = decode(encoded, Subject);
  const isCertified =
    same(fingerprint(root), subject.root) &&
    (await hasSigned(root, "certificate", encoded, signature));
  demand(isCertified, "the server's latest key did not certify the device");
  return subject;
}

function holds(batch, { position }, { leaf, path }) {
  return same(merkleRoot(batch.count, [[position, leaf]], path), batch.root);
}
