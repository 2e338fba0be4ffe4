// A chart on a page. It follows its data and its width, and is read by pointer or by keyboard.
import { element } from "../shared/elements.js";
import { amount, number } from "../shared/writing.js";
import { COLOURS, drawLane, laneCount, laneOf, parse } from "./draw.js";

const LEAST_DRAG = 6; // pixels
const REACH = 0.01; // of the range, beyond a line's end, within which it still has a value
const ALONG = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};
const ACROSS = { ArrowUp: -1, ArrowDown: 1 };

const least = (items, measure) =>
  items.reduce((best, each) => (measure(each) < measure(best) ? each : best));
const nearest = (trace, x) => least(trace.points, (point) => Math.abs(point.x - x));

const swatch = ({ index }) =>
  `whose swatch line-${index % COLOURS} ${index < COLOURS ? "" : "dashed"}`;

export class LiveChart {
  constructor(figure) {
    this.figure = figure;
    this.plot = figure.querySelector(".plot");
    this.readout = figure.querySelector(".readout");
    this.lanes = [];
    this.marker = element("div", { className: "marker" });
    this.reading = null; // the trace's index and the time that are being read
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.draw()).observe(figure);
    if (this.readout) this.listen();
  }

  update() {
    const isDragged = this.plot.matches(":active");
    if (this.figure.dataset.chart !== this.text && !isDragged) this.draw();
  }

  draw() {
    this.clear();
    if (!this.plot.isConnected) return;
    this.text = this.figure.dataset.chart;
    this.chart = parse(this.text);
    this.traces = this.chart.traces.filter((trace) => trace.points.length);
    this.width = this.plot.clientWidth;
    this.plot.ariaLabel = this.figure.dataset.label;
    const count = laneCount(this.chart);
    while (this.plot.children.length > count) this.plot.lastElementChild.remove();
    while (this.plot.children.length < count) this.plot.append(element("div"));
    const options = this.readout && {
      cursor: {
        x: false,
        y: false,
        points: { show: false },
        drag: { setScale: false, dist: LEAST_DRAG },
      },
      hooks: { setSelect: [zoom], ready: [() => this.show()] },
    };
    const holders = [...this.plot.children];
    this.lanes = holders.map((holder, lane) => drawLane(holder, this.chart, lane, options ?? {}));
  }

  clear() {
    for (const lane of this.lanes.splice(0)) lane.destroy();
  }

  listen() {
    const { plot } = this;
    const stop = () => this.read(null);
    Object.assign(plot, { role: "slider", tabIndex: 0, ariaValueMin: 0 });
    plot.addEventListener("pointerdown", (event) => this.point(event));
    plot.addEventListener("pointermove", (event) => this.point(event));
    plot.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && stop());
    plot.addEventListener("focus", () => plot.matches(":focus-visible") && this.read(this.shown()));
    plot.addEventListener("blur", stop);
    plot.addEventListener("keydown", (event) => this.press(event));
  }

  point(event) {
    const lane = this.lanes.find((each) => each.over.contains(event.target));
    if (!lane) return;
    const box = lane.over.getBoundingClientRect();
    const [left, top] = [event.clientX - box.left, event.clientY - box.top];
    const time = lane.posToVal(left, "x");
    const near = lane.traces.map((trace) => ({ trace, point: nearest(trace, time) }));
    const distance = (each) => {
      const [x, y] = position(lane, each);
      return Math.hypot(x - left, y - top);
    };
    this.read(least(near, distance));
  }

  // With one series, up and down step along it too, as on any slider.
  press(event) {
    if (event.altKey || event.metaKey || !(ALONG[event.key] ?? ACROSS[event.key])) return;
    event.preventDefault();
    const { trace, point } = this.shown();
    const step = (items, from, by) =>
      items[Math.min(Math.max(items.indexOf(from) + by, 0), items.length - 1)];
    if (event.key in ACROSS && this.traces.length > 1) {
      const other = step(this.traces, trace, ACROSS[event.key]);
      return this.read({ trace: other, point: nearest(other, point.x) });
    }
    this.read({ trace, point: step(trace.points, point, ALONG[event.key] ?? -ACROSS[event.key]) });
  }

  read(what) {
    this.reading = what && { index: what.trace.index, x: what.point.x };
    this.show();
  }

  // What is being read, or else the first series' latest point.
  shown() {
    const trace = this.traces.find((each) => each.index === this.reading?.index) ?? this.traces[0];
    return { trace, point: this.reading ? nearest(trace, this.reading.x) : trace.points.at(-1) };
  }

  show() {
    const { chart } = this;
    const { trace, point } = this.shown();
    const isOneOfMany = chart.traces.length > 1;
    const value = amount(point.value, this.figure.dataset.unit || chart.scales[trace.scale].unit);
    const spread =
      point.high > point.low && `mean, from ${number(point.low)} to ${number(point.high)}`;
    const when = chart.clock.stretch(point.first, point.last);
    const parts = [
      isOneOfMany && element("bdi", { className: swatch(trace) }, trace.name),
      element("b", {}, value),
      spread && element("span", {}, spread),
      element("span", { className: "when" }, when),
    ].filter(Boolean);
    this.readout.replaceChildren(...parts.flatMap((part) => [part, " "]));
    this.plot.ariaValueMax = trace.points.length - 1;
    this.plot.ariaValueNow = trace.points.indexOf(point);
    this.plot.ariaValueText = parts.map((part) => part.textContent).join(", ");
    this.mark(trace, point);
    for (const cell of document.querySelectorAll("[data-trace]")) {
      const other = chart.traces[cell.dataset.trace];
      const found = other?.points.length && pointAt(chart, other, point.x);
      cell.textContent = found ? number(found.value) : "none";
    }
  }

  mark(trace, point) {
    const lane = this.lanes[laneOf(trace)];
    if (!this.reading || !lane) return this.marker.remove();
    const [x, y] = position(lane, { trace, point });
    this.marker.style.left = `${x}px`;
    this.marker.style.setProperty("--y", `${y}px`);
    if (this.marker.parentNode !== lane.over) lane.over.append(this.marker);
  }
}

function position(lane, { trace, point }) {
  return [lane.valToPos(point.x, "x"), lane.valToPos(point.value, String(trace.scale))];
}

// The nearest point, unless the time lies in a gap.
function pointAt(chart, trace, x) {
  const point = nearest(trace, x);
  const isOnLine = x < point.x ? !point.starts : !point.ends;
  return (isOnLine || Math.abs(point.x - x) <= REACH * (chart.until - chart.since)) && point;
}

function zoom(plot) {
  const { left, width } = plot.select;
  if (width < LEAST_DRAG) return;
  const written = (time) => new Date(time * 1000).toISOString().replace(".000", "");
  const query = new URLSearchParams(location.search);
  for (const name of ["last", "since", "until", "before"]) query.delete(name);
  query.set("from", written(Math.floor(plot.posToVal(left, "x"))));
  query.set("to", written(Math.ceil(plot.posToVal(left + width, "x"))));
  location.search = query;
}
