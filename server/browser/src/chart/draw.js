// Draws a chart of pages/charts.py with uPlot. Each lane holds two scales, one on either side.
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { colour } from "../shared/elements.js";
import { Clock, number } from "../shared/writing.js";

export const COLOURS = 10; // then they come again, dashed
const FEW = 40; // up to this many points, each gets a dot
const TIE = 1e-4; // seconds that set tied times apart, since uPlot has one value for each
const NULL_EXPAND = 2; // uPlot's mode in which a gap lasts across the other traces' times
const DAY = 86400;
const SHARED_AXIS = 52; // pixels; lanes must have the same width for their times to line up
const WHOLE_STEPS = [...Array(16).keys()].flatMap((n) => [1, 2, 5].map((m) => m * 10 ** n));
const font = (size) => `${size}px system-ui, "Segoe UI", Roboto, "Liberation Sans", sans-serif`;

// Gives each trace its `points`, each with the `x` at which it is drawn.
export function parse(text) {
  const chart = JSON.parse(text);
  chart.clock = new Clock(chart.zone);
  chart.traces.forEach((trace, index) => {
    let x = -Infinity;
    trace.index = index;
    trace.points = trace.lines.flatMap((line) =>
      line.map(([first, value, last = first, low = value, high = value], at) => {
        const middle = Math.min(Math.max((first + last) / 2, chart.since), chart.until);
        x = Math.max(middle, x + 2 * TIE);
        return { x, first, last, value, low, high, starts: !at, ends: at === line.length - 1 };
      }),
    );
  });
  return chart;
}

export const laneCount = (chart) => Math.ceil(chart.scales.length / 2);
export const laneOf = (trace) => Math.floor(trace.scale / 2);

export function drawLane(holder, chart, lane, options = {}) {
  const traces = chart.traces.filter((each) => each.points.length && laneOf(each) === lane);
  const scales = [...chart.scales.entries()].slice(2 * lane, 2 * lane + 2);
  const paint = (name) => colour(holder, name);
  const fields = chart.band ? ["value", "high", "low"] : ["value"];
  const series = traces.map((trace) => line(chart, trace, paint));
  if (chart.band) {
    const edge = {
      scale: "0",
      stroke: `${paint("accent")}60`,
      width: 0.5,
      points: { show: false },
    };
    series.push(edge, { ...edge });
  }
  const tables = traces.map((trace) => columns(trace, fields));
  const gapModes = tables.map((table) => table.map(() => NULL_EXPAND));
  const data = uPlot.join(tables, gapModes);
  const all = {
    width: holder.clientWidth,
    height: holder.clientHeight,
    padding: [
      chart.traces.length > 1 ? 26 : 10,
      scales.length > 1 ? 0 : lane ? SHARED_AXIS : 16,
      0,
      0,
    ],
    legend: { show: false },
    cursor: { show: false },
    tzDate: (time) => chart.clock.asLocalDate(time),
    scales: {
      x: { range: [chart.since, chart.until] },
      ...Object.fromEntries(scales.map(([key, scale]) => [key, { range: range(chart, scale) }])),
    },
    axes: [timeAxis(chart, paint), ...scales.map(([key]) => valueAxis(chart, key, paint))],
    series: [{}, ...series],
    bands: chart.band ? [{ series: [2, 3], fill: `${paint("accent")}33` }] : [],
    ...options,
    hooks: { draw: [(plot) => annotate(plot, chart, scales, paint)], ...options.hooks },
  };
  return Object.assign(new uPlot(all, data, holder), { traces });
}

function columns(trace, fields) {
  const rows = trace.points.flatMap((point) =>
    point.ends ? [point, { x: point.x + TIE }] : [point],
  );
  return ["x", ...fields].map((field) => rows.map((row) => row[field] ?? null));
}

function line(chart, trace, paint) {
  const isAlone = chart.traces.length === 1;
  const stroke = paint(isAlone ? "accent" : `line-${trace.index % COLOURS}`);
  const dotted = trace.points.filter((p) => trace.points.length <= FEW || (p.starts && p.ends));
  return {
    scale: String(trace.scale),
    stroke,
    width: 1.75,
    dash: trace.index < COLOURS ? [] : [6 * uPlot.pxRatio, 4 * uPlot.pxRatio],
    pxAlign: 0,
    points: {
      show: false,
      size: 5,
      width: 0,
      fill: stroke,
      filter: (plot) => (dotted.length ? dotted.map((point) => plot.valToIdx(point.x)) : null),
    },
  };
}

function range(chart, scale) {
  const ends = [scale.low, scale.high, ...scale.limits.map(([value]) => value)];
  if (chart.counts) return [0, Math.max(scale.high * 1.1, 1)];
  if (!ends.some(Boolean)) ends.push(0.9); // uPlot would give a dry day a scale up to 100
  const [low, high] = uPlot.rangeNum(Math.min(...ends), Math.max(...ends), 0.1, true);
  const room = (high - low) * (chart.small ? 0.25 : 0.08); // for the name of a limit
  const isTopmost = scale.limits.some(([value]) => value >= scale.high);
  return [
    low - (scale.below.length ? room : 0),
    high + (scale.above.length || isTopmost ? room : 0),
  ];
}

function axisLook(paint) {
  const grid = { stroke: paint("rule"), width: 1 };
  return { stroke: paint("soft"), font: font(12), ticks: { show: false }, grid };
}

function timeAxis(chart, paint) {
  const label = (time, step) => {
    // Where clocks change, uPlot may put a day's mark an hour before its midnight.
    const face = chart.clock.read(step >= DAY ? time + DAY / 4 : time);
    if (step >= 28 * DAY) return face.month === 1 ? String(face.year) : face.monthName;
    if (step >= DAY || face.seconds === "00:00:00") return `${face.day} ${face.monthName}`;
    return step < 60 ? face.seconds : face.minutes;
  };
  const values = (_plot, times, _axis, _space, step) => times.map((time) => label(time, step));
  return { ...axisLook(paint), size: 26, space: 68, values };
}

function valueAxis(chart, key, paint) {
  const isRight = key % 2 === 1;
  const look = axisLook(paint);
  const fitted = (plot, labels) => {
    plot.ctx.font = font(12);
    return Math.max(16, ...(labels ?? []).map((text) => plot.ctx.measureText(text).width)) + 10;
  };
  return {
    ...look,
    scale: String(key),
    side: isRight ? 1 : 3,
    grid: { ...look.grid, show: !isRight },
    space: chart.small ? 26 : 36,
    size: (plot, labels) =>
      Math.ceil(Math.max(fitted(plot, labels), chart.scales.length > 2 ? SHARED_AXIS : 0)),
    values: (_plot, values) => values.map((value) => number(value, 15)),
    ...(chart.counts && { incrs: WHOLE_STEPS }),
  };
}

// Limits, and in a comparison the unit of each side.
function annotate(plot, chart, scales, paint) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  const write = (text, x, y, ink) => {
    ctx.setLineDash([]);
    Object.assign(ctx, { strokeStyle: paint("panel"), lineWidth: 3 * pixel, fillStyle: ink });
    ctx.strokeText(text, x, y, bbox.width);
    ctx.fillText(text, x, y, bbox.width);
  };
  ctx.save();
  Object.assign(ctx, { font: font(12 * pixel), textBaseline: "alphabetic", lineJoin: "round" });
  for (const [key, scale] of scales) {
    const isRight = key % 2 === 1;
    const x = isRight ? bbox.left + bbox.width - 4 * pixel : bbox.left + 4 * pixel;
    ctx.textAlign = isRight ? "right" : "left";
    if (chart.traces.length > 1) {
      const edge = isRight ? ctx.canvas.width : 0;
      write(scale.unit.slice(0, 20) || "no unit", edge, bbox.top - 13 * pixel, paint("ink"));
    }
    let free = bbox.top + bbox.height; // the names of limits stay clear of each other
    for (const [value, name] of scale.limits) {
      const y = Math.round(plot.valToPos(value, String(key), true));
      Object.assign(ctx, { strokeStyle: paint("bad"), lineWidth: pixel });
      ctx.setLineDash([5 * pixel, 4 * pixel]);
      ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
      free = Math.min(y - 5 * pixel, free - 13 * pixel);
      write(name, x, free, paint("bad"));
    }
    const [top, bottom] = [bbox.top + 11 * pixel, bbox.top + bbox.height - 4 * pixel];
    if (scale.above.length) write(`▲ ${scale.above.join(", ")}`, x, top, paint("bad"));
    if (scale.below.length) write(`▼ ${scale.below.join(", ")}`, x, bottom, paint("bad"));
  }
  ctx.restore();
}
