// Reads values off a chart, by pointer or by arrow keys, and zooms in on what a mouse drags over.
// Each point is [x, y, time, value, spread], with x and y in percent.
const LEAST_DRAG = 1;
let dragStart = null;
let shown = null; // the point that is being read

const plotOf = (event) => event.target.closest?.(".plot[data-points]");
const pointsOf = (plot) => JSON.parse(plot.dataset.points);

function place(plot, event) {
  const box = plot.getBoundingClientRect();
  return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1) * 100;
}

function show(plot, index) {
  const points = pointsOf(plot);
  index = Math.min(Math.max(index, 0), points.length - 1);
  const [x, y, time, value, spread] = points[index];
  const chart = plot.closest(".chart");
  const text = `${value} ${plot.dataset.unit}`.trim();
  shown = { plot, time, x };
  chart.classList.add("reading");
  chart.querySelector(".readout b").textContent = text;
  chart.querySelector(".readout span").textContent = spread;
  chart.querySelector(".readout .when").textContent = time;
  plot.style.setProperty("--x", `${x}%`);
  plot.style.setProperty("--y", `${y}%`);
  plot.ariaValueNow = index;
  plot.ariaValueText = [text, spread, time].filter(Boolean).join(", ");
}

function nearest(plot, x) {
  const distances = pointsOf(plot).map(([each]) => Math.abs(each - x));
  return distances.indexOf(Math.min(...distances));
}

function point(event) {
  const plot = plotOf(event);
  if (!plot) return;
  const x = place(plot, event);
  show(plot, nearest(plot, x));
  if (dragStart === null) return;
  plot.style.setProperty("--drag-left", `${Math.min(dragStart, x)}%`);
  plot.style.setProperty("--drag-width", `${Math.abs(dragStart - x)}%`);
}

function leave(event) {
  const plot = plotOf(event);
  if (!plot || event.pointerType === "touch" || plot.contains(event.relatedTarget)) return;
  shown = null;
  plot.closest(".chart").classList.remove("reading");
}

addEventListener("refreshed", () => {
  if (!shown?.plot.isConnected) return;
  const index = pointsOf(shown.plot).findIndex((each) => each[2] === shown.time);
  show(shown.plot, index < 0 ? nearest(shown.plot, shown.x) : index);
});

addEventListener("pointermove", point);
addEventListener("pointerout", leave);
addEventListener("focusout", leave);
addEventListener("focusin", (event) => {
  const plot = plotOf(event);
  if (plot?.matches(":focus-visible")) show(plot, Number(plot.ariaValueNow));
});

addEventListener("keydown", (event) => {
  const plot = plotOf(event);
  const move = {
    ArrowLeft: -1,
    ArrowDown: -1,
    ArrowRight: 1,
    ArrowUp: 1,
    PageDown: -10,
    PageUp: 10,
    Home: -Infinity,
    End: Infinity,
  }[event.key];
  if (!plot || !move || event.altKey || event.metaKey) return;
  event.preventDefault();
  show(plot, Number(plot.ariaValueNow) + move);
});

addEventListener("pointerdown", (event) => {
  const plot = plotOf(event);
  if (plot && event.pointerType === "mouse" && event.button === 0) {
    dragStart = place(plot, event);
    plot.setPointerCapture(event.pointerId);
  }
  point(event);
});

addEventListener("pointerup", (event) => {
  const [plot, start] = [plotOf(event), dragStart];
  dragStart = null;
  if (!plot || start === null) return;
  plot.style.removeProperty("--drag-width");
  const end = place(plot, event);
  if (Math.abs(end - start) < LEAST_DRAG) return;
  const [since, until] = [Number(plot.dataset.since), Number(plot.dataset.until)];
  const seconds = (x) => since + ((until - since) * x) / 100;
  const written = (time) => new Date(time * 1000).toISOString().replace(".000", "");
  const from = written(Math.floor(seconds(Math.min(start, end))));
  location.search = `from=${from}&to=${written(Math.ceil(seconds(Math.max(start, end))))}`;
});
