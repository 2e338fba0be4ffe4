// RFC 6962's tree, with SHA-256.
import { sha256 } from "@noble/hashes/sha2.js";
import { concatBytes } from "@noble/hashes/utils.js";
import { demand } from "./refusals.js";

export const NOT_SIGNED = "it holds something that the device did not sign";
const [LEAF, BRANCH] = [Uint8Array.of(0), Uint8Array.of(1)];

/**
 * The root of a tree of `size` leaves, from some of them, each as `[index, bytes]`, and from the
 * sibling hashes in `path`. Every leaf and every hash must be used, and only once.
 */
export function merkleRoot(size, leaves, path) {
  let known = leaves.map(([index, leaf]) => [index, sha256(concatBytes(LEAF, leaf))]);
  known.sort(([a], [b]) => a - b);
  const areDistinct = known.every(([index], at) => index < (known[at + 1]?.[0] ?? size));
  demand(known.length && areDistinct, NOT_SIGNED);
  let used = 0;
  function sibling() {
    demand(used < path.length, NOT_SIGNED);
    return path[used++];
  }

  for (let width = size; width > 1; width = Math.ceil(width / 2)) {
    const parents = [];
    for (let at = 0; at < known.length; at++) {
      const [index, hash] = known[at];
      let parent = hash; // the last of an odd number moves up as it is
      if (index % 2) parent = branch(sibling(), hash);
      else if (known[at + 1]?.[0] === index + 1) parent = branch(hash, known[++at][1]);
      else if (index + 1 < width) parent = branch(hash, sibling());
      parents.push([Math.floor(index / 2), parent]);
    }
    known = parents;
  }
  demand(used === path.length, NOT_SIGNED);
  return known[0][1];
}

const branch = (left, right) => sha256(concatBytes(BRANCH, left, right));
