// One Zstandard frame that states its content's size (RFC 8878).
import { Decompress } from "fzstd";
import { MALFORMED } from "./msgpack.js";
import { demand, Unproved } from "./refusals.js";

const MAGIC = 0xfd2fb528;
const RUN_BLOCK = 1;

/** The library would also take several frames, no size or a false one, and any window. */
export function decompress(frame, limit) {
  const { size, window, end } = survey(frame);
  demand(end === frame.length, MALFORMED);
  demand(size <= limit && window <= 2 * limit, "it is too large once it is unpacked");
  const content = new Uint8Array(size);
  let filled = 0;
  try {
    new Decompress((block) => {
      content.set(block, filled); // which throws past the end
      filled += block.length;
    }).push(frame, true);
  } catch {
    throw new Unproved(MALFORMED);
  }
  demand(filled === size, MALFORMED);
  return content;
}

function survey(frame) {
  let at = 0;
  function littleEndian(width) {
    demand(at + width <= frame.length, MALFORMED);
    at += width;
    return frame.subarray(at - width, at).reduceRight((sum, byte) => sum * 256 + byte, 0);
  }

  demand(littleEndian(4) === MAGIC, MALFORMED);
  const flags = littleEndian(1);
  const [isOneSegment, hasChecksum] = [flags & 0x20, flags & 0x04];
  const windowByte = isOneSegment ? null : littleEndian(1);
  const dictionary = littleEndian([0, 1, 2, 4][flags & 3]);
  const sizeWidth = [isOneSegment ? 1 : 0, 2, 4, 8][flags >> 6];
  demand(sizeWidth && !dictionary, MALFORMED);
  const size = littleEndian(sizeWidth) + (sizeWidth === 2 ? 256 : 0);
  for (let isLast = false; !isLast; ) {
    const block = littleEndian(3);
    isLast = block & 1;
    at += ((block >> 1) & 3) === RUN_BLOCK ? 1 : block >> 3;
  }
  const window = isOneSegment ? size : 2 ** (7 + (windowByte >> 3)) * (8 + (windowByte & 7));
  return { size, window, end: at + (hasChecksum ? 4 : 0) };
}
