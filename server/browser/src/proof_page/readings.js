// A proof's readings: each series with its chart, and then the tables.
import { seriesKey } from "../proof/verify.js";
import { element } from "../shared/elements.js";
import { number } from "../shared/writing.js";
import { chartOf, measured } from "./chart.js";
import { FIRST_PAGE_ROWS, pagedTable } from "./table.js";
import {
  counted,
  exact,
  extremes,
  paragraph,
  period,
  second,
  seriesName,
  theirs,
  time,
  visible,
} from "./words.js";

const MOST_CHARTS = 12;
const LONGEST_JSON = 5000; // characters
const DAY = 86400;
const lenient = new TextDecoder("utf-8", { ignoreBOM: true });

export function grouped(readings, keyOf) {
  const groups = new Map();
  for (const reading of readings) {
    const key = keyOf(reading);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(reading);
  }
  return [...groups.values()];
}

export function bySeries(readings) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  return grouped(readings, seriesKey).sort(
    ([a], [b]) => compare(a.source, b.source) || compare(a.series, b.series),
  );
}

export function readingsPart(readings, series) {
  const options = series.map(
    ([first], index) => new Option(visible(seriesName(first), 100), index),
  );
  const chooser = element("select", { id: "series" }, new Option("All", ""));
  for (const option of options) chooser.append(option);
  const withText = element("input", { id: "exact", type: "checkbox" });
  withText.checked = readings.length === 1 || readings.every((each) => each.value === null);
  const [overview, table] = [element("div"), element("div")];
  const chosen = () => (chooser.value ? [series[chooser.value]] : series);

  function showTable() {
    const rows = series[chooser.value] ?? readings;
    const columns = columnsFor(rows, chosen().length > 1, withText.checked);
    table.replaceChildren(pagedTable("Every reading", columns, rows));
  }

  function showAll() {
    const { length } = chosen();
    const more = `Of ${number(length)} series, the first ${MOST_CHARTS} have a chart here. Choose any other above.`;
    overview.replaceChildren(...chosen().slice(0, MOST_CHARTS).map(oneSeries));
    if (length > MOST_CHARTS) overview.append(paragraph(more));
    showTable();
  }

  chooser.addEventListener("change", showAll);
  withText.addEventListener("change", showTable);
  showAll();
  const controls = (...parts) =>
    element("div", { className: "controls" }, element("label", {}, ...parts));
  return element(
    "div",
    {},
    series.length > 1 && controls("Series ", chooser),
    overview,
    element("h3", {}, "As the device signed them"),
    controls(withText, " Show the exact text"),
    table,
  );
}

function oneSeries(readings) {
  const [first] = readings;
  const name = visible(seriesName(first));
  const unit = first.unit ? [" ", theirs(first.unit)] : [];
  const [low, high] = extremes(readings.map(measured))?.map(exact) ?? [];
  return element(
    "div",
    { className: "series" },
    element("h3", {}, element("bdi", {}, name)),
    paragraph(
      `${counted(readings.length, "reading")}, ${period(readings.map((each) => each.time))}.`,
      ...(low !== high ? [` The signed values run from ${low} to ${high}`, ...unit, "."] : []),
    ),
    chartOf(readings, name),
    readings.length > FIRST_PAGE_ROWS && dayTable(readings, name),
  );
}

/** It has no means, since a proof does not say which kind suits the series. */
function dayTable(readings, name) {
  const dated = readings.filter((each) => each.time !== null);
  const days = grouped(dated, (each) => Math.floor(each.time / DAY));
  const end = (index) => (day) => exact(extremes(day.map(measured))?.[index] ?? null);
  const columns = [
    ["Day (UTC)", "time", ([first]) => second(first.time).split(" ")[0]],
    ["Readings", "number", (day) => number(day.length)],
    ["Lowest signed", "number", end(0)],
    ["Highest signed", "number", end(1)],
  ];
  return days.length > 1 && pagedTable("By day", columns, days, `${name} by day`);
}

/** Each is a heading, a class, and what a reading has under it. */
function columnsFor(readings, withSeries, withText) {
  const isOverlaid = readings.some((each) => each.flag);
  const text = ({ body }) =>
    element("code", { dir: "ltr" }, visible(lenient.decode(body), LONGEST_JSON));
  return [
    ["Measured (UTC)", "time", (each) => time(each.time)],
    withSeries && ["Series", "", (each) => theirs(seriesName(each))],
    ["Signed value", "number", (each) => exact(each.value) || "no number"],
    readings.some((each) => each.unit) && ["Unit", "", (each) => theirs(each.unit ?? "")],
    isOverlaid && ["The city's value", "number", (each) => exact(each.published) || "none"],
    isOverlaid && ["Why it differs", "", (each) => theirs(why(each))],
    readings[0].received !== null && ["Accepted (UTC)", "time", (each) => second(each.received)],
    withText && ["Exact text", "", text],
  ].filter(Boolean);
}

export function why({ flag, stretch: { gain, offset, validLow, validHigh, reason } }) {
  const reasons = {
    marked: `marked${reason ? `: ${reason}` : ""}`,
    no_data: "the sensor's code for no data",
    out_of_range: `outside the valid range, ${validLow ?? "−∞"} to ${validHigh ?? "∞"}`,
    calibrated: `calibrated: × ${gain} ${offset < 0 ? "−" : "+"} ${Math.abs(offset)}`,
  };
  return reasons[flag] ?? "";
}
