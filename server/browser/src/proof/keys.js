// Keys, their fingerprints and signatures, and the chain of roots.
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { algorithm } from "./algorithms.js";
import { bytes, decode, encode, MALFORMED, sized, struct, word } from "./msgpack.js";
import { demand, OTHER_ROOT } from "./refusals.js";

const MOST_FILE_ELEMENTS = 100_000; // more than the longest chain of roots that fits a file has

export const Hash = sized(32);
export const KeyId = sized(16);
export const Key = struct({ algorithm: word, bytes });
export const Root = struct({ key: Key, successor: Hash, signature: bytes });

export const same = (a, b) => a.length === b.length && a.every((byte, at) => byte === b[at]);
export const keyId = (key) => bytesToHex(fingerprint(key).subarray(0, 16));

/** A file has one encoding, so that no byte of it can change unnoticed. */
export function decodeFile(content, type) {
  const file = decode(content, type, MOST_FILE_ELEMENTS);
  demand(same(encode(file), content), MALFORMED);
  return file;
}

/** A purpose that starts with "2 " is of version 2. */
function label(purpose) {
  return utf8ToBytes(`pqcity/${purpose.startsWith("2 ") ? "" : "1 "}${purpose}\0`);
}

export function fingerprint(key) {
  return sha256(concatBytes(label("key"), utf8ToBytes(`${key.algorithm}\0`), key.bytes));
}

export async function hasSigned(key, purpose, message, signature) {
  const { verify } = algorithm(key.algorithm);
  try {
    return (await verify(signature, concatBytes(label(purpose), message), key.bytes)) === true;
  } catch {
    return false; // the libraries throw on a key or a signature that is malformed
  }
}

/** Checks the whole chain, and returns the roots from the trusted one on. */
export async function followRoots(roots, trusted) {
  const start = roots.findIndex(({ key }) => same(fingerprint(key), trusted));
  demand(start >= 0, OTHER_ROOT);
  for (const [index, root] of roots.entries()) {
    demand(!index || leadsTo(roots[index - 1], root), "its chain of server keys is broken");
    demand(!algorithm(root.key.algorithm).isClassical, "a server key in it is not post-quantum");
    const isSigned = await hasSigned(root.key, "root", root.successor, root.signature);
    demand(isSigned, "its chain of server keys is broken");
  }
  return roots.slice(start);
}

function leadsTo(root, next) {
  const key = fingerprint(next.key);
  const bridged = sha256(concatBytes(label("2 bridge"), key, next.successor));
  return same(root.successor, key) || same(root.successor, bridged);
}
