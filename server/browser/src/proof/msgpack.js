// MessagePack, read by a schema. A type is a function that checks a decoded value and converts it.
import { Decoder, Encoder } from "@msgpack/msgpack";
import { MAX_DEPTH, MAX_INTEGER } from "./limits.js";
import { demand, Unproved } from "./refusals.js";

export const MALFORMED = "it is damaged or cut short";
export const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const encoder = new Encoder({ useBigInt64: true });
const IGNORED = {};

/**
 * By itself the library takes 1.0 for 1, mends broken UTF-8, and allots what any array claims at
 * any depth. These methods are private to it, and the tests of agreement cover each one.
 */
class StrictDecoder extends Decoder {
  constructor(mostElements) {
    const extensionCodec = { decode: () => IGNORED };
    super({ useBigInt64: true, extensionCodec, mapKeyConverter: () => 0 });
    this.unclaimed = mostElements;
  }

  readF32 = () => ({ float: super.readF32() });
  readF64 = () => ({ float: super.readF64() });
  decodeString = (length, offset) => ({ text: this.decodeBinary(length, offset) });

  pushArrayState(size) {
    this.claim(size);
    super.pushArrayState(size);
  }

  pushMapState(size) {
    this.claim(2 * size);
    super.pushMapState(size);
  }

  claim(elements) {
    this.unclaimed -= elements;
    demand(this.unclaimed >= 0 && this.stack.length < MAX_DEPTH, MALFORMED);
  }
}

function orMalformed(read) {
  try {
    return read();
  } catch {
    throw new Unproved(MALFORMED);
  }
}

/** Each element takes a byte at least. */
export const decode = (data, type, mostElements = data.length) =>
  type(orMalformed(() => new StrictDecoder(mostElements).decode(data)));

export const limited = (type, isAllowed) => (found) => {
  const value = type(found);
  demand(isAllowed(value), MALFORMED);
  return value;
};

const only = (isAllowed) => limited((value) => value, isAllowed);
const whole = only((value) => typeof value === "number" || typeof value === "bigint");
const unsigned = limited(whole, (value) => value >= 0 && value <= MAX_INTEGER);
const array = only(Array.isArray);

export const boolean = only((value) => typeof value === "boolean");
export const bytes = only((value) => value instanceof Uint8Array);
export const integer = (value) => Number(unsigned(value));
export const number = (value) => value?.float ?? Number(whole(value));
export const text = (value) => orMalformed(() => utf8.decode(bytes(value?.text)));
/** Printable ASCII, such as an algorithm's name. */
export const word = limited(text, (value) => /^[ -~]{0,100}$/.test(value));
export const sized = (length) => limited(bytes, (value) => value.length === length);
export const orNil = (type) => (value) => (value === null ? null : type(value));
export const list = (type) => (values) => array(values).map(type);

/** An array with named fields. Those in `defaults` may be missing, and further ones are ignored. */
export function struct(types, defaults = {}) {
  const fields = Object.entries(types);
  return (values) => {
    const { length } = array(values);
    const named = {};
    fields.forEach(([name, type], index) => {
      demand(index < length || name in defaults, MALFORMED);
      named[name] = index < length ? type(values[index]) : defaults[name];
    });
    return named;
  };
}

/** In the shortest encoding. Every number must be an integer, and a struct becomes an array. */
export const encode = (value) => encoder.encode(plain(value));

function plain(value) {
  if (typeof value === "number") return value < 2 ** 32 ? value : BigInt(value);
  const isScalar = value === null || typeof value === "string" || value instanceof Uint8Array;
  return isScalar ? value : Object.values(value).map(plain);
}
