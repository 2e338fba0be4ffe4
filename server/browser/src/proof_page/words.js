// How the page writes times, counts, and text that came in a proof.
import { element } from "../shared/elements.js";
import { number } from "../shared/writing.js";

const LONGEST_TEXT = 500; // characters; the rest is counted
const LAST_SECOND = 253402300799; // of the year 9999
const INVISIBLE = /[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu;

export const paragraph = (...parts) => element("p", {}, ...parts);
export const bullets = (items) =>
  element("ul", {}, ...items.map((parts) => element("li", {}, ...[parts].flat())));
export const counted = (count, one, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

/** Characters that could reorder or hide the page's own words are spelled out. */
export function visible(text, longest = LONGEST_TEXT) {
  const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const rest = text.length > longest ? `… (${number(text.length - longest)} more characters)` : "";
  return text.slice(0, longest).replace(INVISIBLE, spell) + rest;
}

export const theirs = (text) => element("bdi", {}, visible(text));
export const quoted = (text) => element("q", {}, theirs(text));
export const isTime = (seconds) => seconds !== null && Math.abs(seconds) <= LAST_SECOND;

/** In UTC, since a proof names no zone. */
export function time(seconds) {
  if (!isTime(seconds)) return "no known time";
  const exact = new Date(Math.round(seconds * 1000)).toISOString();
  return exact.replace("T", " ").replace(/(\.000)?Z$/, "");
}

export const second = (seconds) => time(isTime(seconds) ? Math.floor(seconds) : null);

/** For a sentence, such as "14 Nov 2023, 22:13:20". */
export function moment(seconds) {
  if (!isTime(seconds)) return "no known time";
  const [, day, month, year, clock] = new Date(Math.floor(seconds) * 1000).toUTCString().split(" ");
  return `${Number(day)} ${month} ${year}, ${clock}`;
}

/** The lowest and the highest of those that are not null, or null if there is none. */
export function extremes(values) {
  const known = values.filter((value) => value !== null);
  if (!known.length) return null;
  return [Math.min, Math.max].map((pick) => known.reduce((best, each) => pick(best, each)));
}

export function period(times) {
  const [first, last] = extremes(times.filter(isTime))?.map(moment) ?? [];
  if (!first) return "at no known time";
  return first === last ? `at ${first} UTC` : `from ${first} to ${last} UTC`;
}

/** Every digit that tells it from its neighbours. */
export const exact = (value) => (value === null ? "" : String(value));

export function seriesName({ name, series, source }) {
  return name ? `${name} (series ${series} of ${source})` : `Series ${series} of ${source}`;
}
