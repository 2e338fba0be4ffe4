// What both formats share: the links from a card's identity to the Merkle root of a batch.
import { sha512 } from "@noble/hashes/sha2.js";
import { bytesToHex, concatBytes } from "@noble/hashes/utils.js";
import { algorithm } from "./algorithms.js";
import { Hash, hasSigned, Key, KeyId, keyId } from "./keys.js";
import { MAX_LABEL } from "./limits.js";
import { NOT_SIGNED } from "./merkle.js";
import { bytes, decode, integer, limited, list, sized, struct, text, word } from "./msgpack.js";
import { demand } from "./refusals.js";

export const KIND = { reading: 1, listedCheckpoint: 4, chainedCheckpoint: 5 };
export const Salt = sized(16);
export const NodeName = limited(text, (name) => /^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$/.test(name));
export const Label = limited(
  text,
  (name) => name.length <= 2 * MAX_LABEL && [...name].length <= MAX_LABEL && !name.includes("\0"),
);
export const Seal = struct({ header: bytes, innerHash: sized(64), signature: bytes });
export const BatchIds = list(
  struct({ epoch: integer, sequence: integer, count: integer, root: Hash }),
);

const Sync = struct({
  node: NodeName,
  root: Hash,
  nonce: sized(16),
  run: sized(16),
  epoch: integer,
  signingKey: Key,
});
const Header = struct({
  root: KeyId,
  node: NodeName,
  signer: KeyId,
  kemKey: KeyId,
  epoch: integer,
  cipher: word,
  codec: word,
  count: integer,
  merkleRoot: Hash,
  flags: integer,
});

/** The signing key that a sync declares, if that identity endorsed it for that node. */
export async function endorsedKey(node, identity, sync, endorsement) {
  const isEndorsed = await hasSigned(identity, "endorse", sync, endorsement);
  demand(isEndorsed, "the device did not endorse the key that signed");
  const body = decode(sync, Sync);
  demand(body.node === node, "its parts name different devices");
  algorithm(body.signingKey.algorithm); // which throws if this page lacks it
  return body.signingKey;
}

/** `keys` maps the ids of signing keys to keys, and `roots` has the ids of the city's roots. */
export async function openSeal(seal, node, keys, roots) {
  const header = decode(seal.header, Header);
  const key = keys.get(bytesToHex(header.signer));
  demand(header.node === node, "its parts name different devices");
  demand(roots.has(bytesToHex(header.root)), "the device sent this to another server");
  demand(key, "the device did not endorse the key that signed");
  const hash = sha512(concatBytes(seal.header, seal.innerHash));
  demand(await hasSigned(key, "message", hash, seal.signature), NOT_SIGNED);
  return { count: header.count, root: header.merkleRoot, algorithm: key.algorithm };
}

export const byId = (keys) => new Map(keys.map((key) => [keyId(key), key]));
