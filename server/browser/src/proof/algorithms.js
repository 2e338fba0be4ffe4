// The signature algorithms that this page has, by the names that `pqcity algorithms` gives.
import { ed25519 } from "@noble/curves/ed25519.js";
import { p256, p384, p521 } from "@noble/curves/nist.js";
import { sha512 } from "@noble/hashes/sha2.js";
import { concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import * as falcon from "@noble/post-quantum/falcon.js";
import { ml_dsa44, ml_dsa65, ml_dsa87 } from "@noble/post-quantum/ml-dsa.js";
import * as slh from "@noble/post-quantum/slh-dsa.js";
import { LacksAlgorithm } from "./refusals.js";

const COMPOSITE_PREFIX = utf8ToBytes("CompositeAlgorithmSignatures2025");
const RSA_BYTES = 384;

const pure = (scheme) => ({
  verify: (signature, message, key) => scheme.verify(signature, message, key),
});

/** A signature is as short as it can be, or padded with zeros to one fixed length. */
const eitherFalcon = (short, padded) => ({
  verify: (signature, message, key) =>
    (signature.length === padded.lengths.signature && padded.verify(signature, message, key)) ||
    short.verify(signature, message, key),
});

/** Keys are uncompressed points. Either half of a signature's `s` counts, as in FIPS 186. */
const ecdsa = (curve) => ({
  isClassical: true,
  verify: (signature, message, key) =>
    key.length === curve.lengths.publicKeyUncompressed &&
    curve.verify(signature, message, key, { format: "der", lowS: false, prehash: true }),
});

const eddsa = {
  isClassical: true,
  verify: (signature, message, key) => ed25519.verify(signature, message, key, { zip215: false }),
};

/** The key is the modulus alone. Browsers have RSA on a saved page and over HTTPS. */
const rsa = {
  isClassical: true,
  async verify(signature, message, key) {
    if (key.length !== RSA_BYTES || signature.length !== RSA_BYTES || key[0] < 0x80) return false;
    const base64 = btoa(String.fromCharCode(...key));
    const jwk = { kty: "RSA", e: "AQAB", n: base64.replaceAll("+", "-").replaceAll("/", "_") };
    const scheme = { name: "RSA-PSS", hash: "SHA-256", saltLength: 32 };
    const imported = await crypto.subtle.importKey("jwk", jwk, scheme, false, ["verify"]);
    return crypto.subtle.verify(scheme, imported, signature, message);
  },
};

/** As draft-ietf-lamps-pq-composite-sigs composes it, with an empty context. */
function composite(name, lattice, curve, parts) {
  const context = utf8ToBytes(`COMPSIG-${name}`);
  const { publicKey: keyCut, signature: cut } = lattice.lengths;
  function verify(signature, message, key) {
    const signed = concatBytes(COMPOSITE_PREFIX, context, Uint8Array.of(0), sha512(message));
    return (
      lattice.verify(signature.subarray(0, cut), signed, key.subarray(0, keyCut), { context }) &&
      curve.verify(signature.subarray(cut), signed, key.subarray(keyCut))
    );
  }
  return [name, { verify, parts: [...parts, "SHA-512"] }];
}

const ALGORITHMS = new Map([
  ["ML-DSA-44", pure(ml_dsa44)],
  ["ML-DSA-65", pure(ml_dsa65)],
  ["ML-DSA-87", pure(ml_dsa87)],
  composite("MLDSA65-Ed25519-SHA512", ml_dsa65, eddsa, ["ML-DSA-65", "Ed25519"]),
  composite("MLDSA65-ECDSA-P256-SHA512", ml_dsa65, ecdsa(p256), [
    "ML-DSA-65",
    "ECDSA-P256",
    "SHA-256",
  ]),
  composite("MLDSA87-ECDSA-P384-SHA512", ml_dsa87, ecdsa(p384), [
    "ML-DSA-87",
    "ECDSA-P384",
    "SHA-384",
  ]),
  ...["SHA2", "SHAKE"].flatMap((hash) =>
    ["128f", "128s", "192f", "192s", "256f", "256s"].map((size) => [
      `SLH-DSA-${hash}-${size}`,
      pure(Reflect.get(slh, `slh_dsa_${hash.toLowerCase()}_${size}`)),
    ]),
  ),
  ["Falcon-512", eitherFalcon(falcon.falcon512, falcon.falcon512padded)],
  ["Falcon-1024", eitherFalcon(falcon.falcon1024, falcon.falcon1024padded)],
  ["Ed25519", eddsa],
  ["ECDSA-P256", ecdsa(p256)],
  ["ECDSA-P384", ecdsa(p384)],
  ["ECDSA-P521", ecdsa(p521)],
  ...(globalThis.crypto?.subtle ? [["RSA-3072", rsa]] : []),
]);

export function algorithm(name) {
  if (!ALGORITHMS.has(name)) throw new LacksAlgorithm(name);
  return ALGORITHMS.get(name);
}
