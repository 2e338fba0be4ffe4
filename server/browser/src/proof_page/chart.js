// One series' chart. Every point on it is a reading, and none is a mean.
import { drawLane, parse } from "../chart/draw.js";
import { element } from "../shared/elements.js";
import { extremes, visible } from "./words.js";

const COLUMNS = 500; // each keeps its first, lowest, highest and last reading
const GAP_WAITS = 2.5; // the line breaks where a wait is this many times the usual one
const LARGEST = 1e100; // an axis cannot reach the ends of a float's range
const LEAST_SPAN = 60; // seconds

/** The signed value, unless it is the sensor's code for no data. */
export const measured = ({ value, noData }) => (value === noData ? null : value);

export const isInvalid = ({ flag }) => flag === "marked" || flag === "out_of_range";

/** Null if there are fewer than two points. `readings` are in order of time. */
export function chartOf(readings, name) {
  const pointsOf = (pick) =>
    readings
      .map((each) => [each.time, pick(each)])
      .filter(([time, value]) => time !== null && value !== null && Math.abs(value) < LARGEST);
  const signed = pointsOf(measured);
  if (signed.length < 2) return null;
  const traces = [
    ["as signed", signed],
    [
      "as the city calibrated it",
      pointsOf((each) => (each.flag === "calibrated" ? each.published : null)),
    ],
    ["held to be invalid", pointsOf((each) => (isInvalid(each) ? measured(each) : null))],
  ];
  const since = signed[0][0];
  const until = Math.max(signed.at(-1)[0], since + LEAST_SPAN);
  const [low, high] = extremes(traces.flatMap(([, points]) => points.map(([, value]) => value)));
  const columnWidth = (until - since) / COLUMNS;
  const gap = Math.max(GAP_WAITS * usualWait(signed), columnWidth);
  const unit = visible(readings[0].unit ?? "", 40);
  const chart = {
    since,
    until,
    zone: "UTC",
    scales: [{ unit, low, high, limits: [], above: [], below: [] }],
    traces: traces.map(([, points]) => ({ scale: 0, lines: linesOf(points, gap, columnWidth) })),
  };
  const keys = traces.map(
    ([text, points], index) =>
      points.length && element("span", { className: `key line-${index}` }, text),
  );
  return element(
    "figure",
    {},
    plotOf(parse(JSON.stringify(chart)), `Chart of ${name}, from ${low} to ${high} ${unit}`),
    element("figcaption", {}, "Times are in UTC.", ...keys),
  );
}

function plotOf(chart, ariaLabel) {
  const plot = element("div", { className: "plot", role: "img", ariaLabel });
  let lane = null;
  new ResizeObserver(() => {
    if (lane?.width === plot.clientWidth || matchMedia("print").matches) return;
    lane?.destroy();
    lane = plot.isConnected ? drawLane(plot, chart, 0) : null;
  }).observe(plot);
  return plot;
}

function usualWait(points) {
  const waits = points.slice(1).map(([time], at) => time - points[at][0]);
  const sorted = Float64Array.from(waits.filter(Boolean)).sort();
  return sorted[(sorted.length - 1) >> 1] ?? 0;
}

function linesOf(points, gap, columnWidth) {
  const lines = [];
  for (const [at, point] of points.entries()) {
    if (!at || point[0] - points[at - 1][0] > gap) lines.push([]);
    const columns = lines.at(-1);
    if (!columns.length || point[0] - columns.at(-1)[0][0] >= columnWidth) columns.push([]);
    columns.at(-1).push(point);
  }
  return lines.map((columns) => columns.flatMap(outline));
}

function outline(points) {
  const ends = extremes(points.map(([, value]) => value));
  const kept = [
    points[0],
    points.at(-1),
    ...ends.map((end) => points.find(([, value]) => value === end)),
  ];
  return points.filter((point) => kept.includes(point));
}
