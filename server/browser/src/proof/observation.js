// A reading's id, time and value, from the JSON that the node signed.
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { MAX_LABEL, MAX_NESTING } from "./limits.js";
import { utf8 } from "./msgpack.js";

const TOKEN =
  /"[^"\\]*(?:\\.[^"\\]*)*("|\\?$)|NaN|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|[[\]{}]/gs;
const DECIMAL = /^[\t-\r ]*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?[\t-\r ]*$/;
const DATE = /^(\d{4})-(?:(\d\d)-(\d\d)|W(\d\d)(?:-(\d)(?!\d)|(?!-\d(?!\d))))(?:.(.+))?$/su;
const CLOCK = /^(\d\d)(?:(:?)(\d\d)(?:\2(\d\d))?)?(?:[.,](\d+))?$/;
const DAY = 86400;

export function interpret(body) {
  const { "@iot.id": iotId, id, phenomenonTime, result } = members(body);
  const key = [iotId, id, phenomenonTime].map(written).find(Boolean);
  return {
    id: key ? usable(key) : bytesToHex(sha256(body)),
    time: typeof phenomenonTime === "string" ? seconds(phenomenonTime.split("/")[0]) : null,
    value: numeric(result),
  };
}

/** Each number comes as `[its text, 0]`, since an id keeps its digits as they were written. */
function members(body) {
  let depth = 0;
  function rewritten(token) {
    if ("[{".includes(token) && ++depth > MAX_NESTING) throw new RangeError("too deep");
    if ("]}".includes(token)) depth--;
    return /^[-\dNI]/.test(token) ? `["${token}",0]` : token;
  }

  try {
    return JSON.parse(utf8.decode(body).replace(TOKEN, rewritten)) ?? {};
  } catch {
    return {};
  }
}

/** A string, or a number as it was written. No array of the source's own still holds a bare 0. */
function written(member) {
  if (Array.isArray(member)) return member[1] === 0 ? member[0] : null;
  return typeof member === "string" ? member : null;
}

/** An id that is too long, or that no database takes, gives way to its SHA-256. */
function usable(id) {
  const characters = [...id];
  if (characters.length <= MAX_LABEL && !id.includes("\0") && !/\p{Cs}/u.test(id)) return id;
  const encoded = characters.flatMap((character) => {
    if (!/\p{Cs}/u.test(character)) return [...utf8ToBytes(character)];
    const half = character.charCodeAt(0); // of a surrogate pair, encoded like any other character
    return [0xed, 0x80 | ((half >> 6) & 0x3f), 0x80 | (half & 0x3f)];
  });
  return bytesToHex(sha256(Uint8Array.from(encoded)));
}

function numeric(result) {
  if (typeof result === "boolean") return Number(result);
  const text = written(result) ?? "";
  return DECIMAL.test(text) && Number.isFinite(Number(text)) ? Number(text) : null;
}

/** ISO 8601, to the microsecond. A time with no zone is in UTC. */
function seconds(text) {
  const [, year, month, day, week, weekday = 1, rest = "00"] = text.match(DATE) ?? [];
  if (!(year > 0)) return null;
  const midnight = week ? weekDate(+year, +week, +weekday) : calendarDate(+year, +month, +day);
  const [, clock, sign, zone] = rest.match(/^(.*?) ?(?:[Zz]|([-+])(.*))?$/s);
  const [local, offset] = [microseconds(clock, 60), sign ? microseconds(zone, 100) : 0];
  const exact = midnight * 1e6 + local - (sign === "-" ? -offset : offset);
  return Number.isNaN(exact) ? null : exact / 1e6;
}

/** An offset may have 60 minutes or more, as long as it is less than a day. */
function microseconds(clock, limit) {
  const [, hours, , minutes = 0, whole = 0, fraction = ""] = clock.match(CLOCK) ?? [];
  const total = hours * 3600 + minutes * 60 + +whole;
  if (!(total < DAY && minutes < limit && whole < limit)) return Number.NaN;
  return total * 1e6 + +fraction.padEnd(6, "0").slice(0, 6);
}

function calendarDate(year, month, day) {
  const date = new Date(0);
  date.setUTCFullYear(year, month - 1, day);
  return date.getUTCMonth() === month - 1 ? date / 1000 : Number.NaN;
}

/** A week belongs to the year of its Thursday, and the first holds 4 January. */
function weekDate(year, week, weekday) {
  const fourth = calendarDate(year, 1, 4);
  const monday = fourth + (7 * (week - 1) - ((new Date(fourth * 1000).getUTCDay() + 6) % 7)) * DAY;
  const isInYear = new Date((monday + 3 * DAY) * 1000).getUTCFullYear() === year;
  return isInYear && weekday >= 1 && weekday <= 7 ? monday + (weekday - 1) * DAY : Number.NaN;
}
