// The verdict, and in plain words what a proof does and does not show (docs/proofs.md).
import { algorithm } from "../proof/algorithms.js";
import { LacksAlgorithm, OTHER_ROOT, Unproved } from "../proof/refusals.js";
import { element } from "../shared/elements.js";
import { isInvalid } from "./chart.js";
import { bySeries, grouped, readingsPart, why } from "./readings.js";
import {
  bullets,
  counted,
  exact,
  extremes,
  isTime,
  moment,
  paragraph,
  period,
  quoted,
  theirs,
} from "./words.js";

const MOST_REASONS = 20;
const code = (text) => element("code", {}, text);
const section = (title, ...parts) => element("section", {}, element("h2", {}, title), ...parts);
const banner = (tone, title, ...parts) =>
  element("div", { className: `verdict ${tone}` }, element("h2", {}, title), ...parts);

export function failure(error, file) {
  if (error instanceof Unproved) {
    const advice =
      error.message === OTHER_ROOT
        ? "Check the fingerprint. If the city has changed its key since the proof was made, ask for a new proof."
        : "Rely on nothing in it. Ask for the proof again, as a file that ends in .proof.";
    const reason = paragraph(quoted(file), ` was refused, because ${error.message}.`);
    return banner("bad", "This file proves nothing", reason, paragraph(advice));
  }
  const cause =
    error instanceof LacksAlgorithm
      ? paragraph(
          "It is signed with ",
          quoted(error.message),
          ", an algorithm that this page lacks.",
        )
      : paragraph("The browser could not read it to the end: ", theirs(String(error)));
  const advice = paragraph("It may be sound or false. Check it with ", code("pqcity verify"), ".");
  return banner("warning", "This page cannot check this file", cause, advice);
}

/** `checked` has the file's name and hash, and the fingerprint. */
export function showProof(verdict, result, proved, checked) {
  const series = bySeries(proved.readings);
  const warnings = warningsOf(proved);
  const [tone, title] =
    proved.countersigned === null
      ? ["warning", "Signed by the device, but not confirmed by the city"]
      : warnings.length
        ? ["warning", "The proof is genuine, with reservations"]
        : ["good", "The proof is genuine"];
  const reservations = warnings.length && bullets(warnings);
  verdict.replaceChildren(banner(tone, title, summary(proved, series), reservations));
  const print = element("button", { type: "button", onclick: () => window.print() }, "Print");
  result.replaceChildren(
    element("div", { className: "controls" }, print),
    section("What it shows", bullets(shown(proved))),
    section("What it does not show", bullets(notShown(proved))),
    section("What was checked", particulars(proved, checked)),
  );
  if (series.length) result.append(section("The readings", readingsPart(proved.readings, series)));
}

function summary({ node, readings }, series) {
  const device = ["The device ", quoted(node)];
  if (!readings.length) return paragraph("It holds no readings of the device ", quoted(node), ".");
  const [first] = readings;
  const what =
    series.length > 1
      ? counted(series.length, "series", "series")
      : quoted(first.name || first.series);
  const hasOneValue = readings.length === 1 && first.value !== null;
  return paragraph(
    ...device,
    ` signed ${counted(readings.length, "reading")} of `,
    what,
    `, measured ${period(readings.map((each) => each.time))}.`,
    ...(hasOneValue
      ? [
          ` Its signed value is ${exact(first.value)}`,
          first.unit && " ",
          first.unit && theirs(first.unit),
          ".",
        ]
      : []),
  );
}

function warningsOf({ countersigned, range, readings, algorithms }) {
  const [revoked] = extremes(readings.map((each) => each.revoked)) ?? [null];
  const gaps = range?.gaps ?? [];
  const invalid = grouped(readings.filter(isInvalid), why);
  const breakable = [...new Set([...algorithms.identity, ...algorithms.signature])].filter(
    (name) => algorithm(name).isClassical,
  );
  return [
    countersigned === null &&
      "This proof is of an early format, which whoever has stolen a device's card can make alone. Ask for a new proof.",
    ...gaps.slice(0, MOST_REASONS).map((gap) => ["Readings may be missing: ", theirs(gap), "."]),
    gaps.length > MOST_REASONS && `It gives ${counted(gaps.length - MOST_REASONS, "more reason")}.`,
    revoked !== null &&
      `The city withdrew its trust in a card of this device, or replaced it, at ${moment(revoked)} UTC.`,
    ...invalid
      .slice(0, MOST_REASONS)
      .map((some) => [
        `The city holds ${counted(some.length, "reading")} to be invalid, ${period(some.map((each) => each.time))} (`,
        theirs(why(some[0])),
        ").",
      ]),
    invalid.length > MOST_REASONS && "The table has more that it holds to be invalid.",
    ...breakable.map(
      (name) => `The device signed with ${name}, which a quantum computer could forge.`,
    ),
  ].filter(Boolean);
}

function shown({ countersigned, range, readings }) {
  const signed =
    readings.length &&
    "The device signed each reading exactly as it stands, with its time and its series.";
  if (countersigned === null) return [signed, "The city's server once gave this device its name."];
  const calibrated = readings.filter(({ flag }) => flag === "calibrated").length;
  return [
    signed,
    readings.length &&
      `The city's server vouches for the device, and accepted its readings ${period(readings.map((each) => each.received))}. The series' names and units are on its word.`,
    range && !range.gaps.length && completeness(range),
    calibrated &&
      `The city has calibrated ${counted(calibrated, "reading")}. Both values are given below.`,
    `The server made this proof at ${moment(countersigned)} UTC, and nothing in it has changed since.`,
  ].filter(Boolean);
}

function completeness(range) {
  const asOf = isTime(range.asOf) ? `, as of ${moment(range.asOf)} UTC` : "";
  return [
    "The server states that these are all the device's readings ",
    ...scope(range),
    `${asOf}.`,
  ];
}

function scope({ source, series, since, until }) {
  return [
    ...(series === null ? ["of every series"] : ["of the series ", quoted(series)]),
    ...(source === null ? [] : [" from the source ", quoted(source)]),
    isTime(since) ? `, from ${moment(since)} UTC` : ", from the start",
    isTime(until) ? ` until ${moment(until)} UTC` : " on",
  ];
}

function notShown({ countersigned, range }) {
  return [
    "That the sensor measured well, that its clock was right, or where it stood.",
    !range && "Anything about the device's other readings.",
    range?.gaps.length && ["That these are all its readings ", ...scope(range), "."],
    countersigned === null
      ? "That the server accepted the reading, or that the device's card had not been stolen or revoked."
      : "What came later: late readings, corrections, or the discovery that the device was stolen.",
    "That the fingerprint is the city's. Whoever holds the key with that fingerprint could name a device of their own.",
  ].filter(Boolean);
}

function particulars({ algorithms }, { file, hash, trusted }) {
  const rows = [
    ["File", theirs(file)],
    ["Its SHA-256", code(hash)],
    ["Fingerprint", code(trusted)],
    ["The server's key", theirs(algorithms.root.join(", "))],
    [
      "The device's keys",
      theirs([...new Set([...algorithms.identity, ...algorithms.signature])].join(", ")),
    ],
    ["Checked at", `${moment(Date.now() / 1000)} UTC, by this computer's clock`],
  ];
  return element(
    "dl",
    {},
    ...rows.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]),
  );
}
