// The script inside a report. Each chart becomes an image, which fits any paper, and takes little
// memory where there are thousands. They are drawn as they come into view, and all before printing.
import "./resolution.js";
import { drawLane, parse } from "../chart/draw.js";
import { element } from "../shared/elements.js";

const SIZE = { width: 760, height: 150 };
const waiting = new Set(document.querySelectorAll(".chart"));

async function draw(figure) {
  if (!waiting.delete(figure)) return;
  const holder = figure.querySelector(".plot > div");
  const plot = drawLane(holder, parse(figure.dataset.chart), 0, SIZE);
  await null; // uPlot paints in a microtask
  const src = plot.ctx.canvas.toDataURL();
  plot.destroy();
  holder.append(element("img", { src, alt: "" }));
}

async function drawAll(figures) {
  for (const figure of figures) await draw(figure);
}

const watcher = new IntersectionObserver(
  (entries) => drawAll(entries.filter((each) => each.isIntersecting).map((each) => each.target)),
  { rootMargin: "2000px" },
);
for (const figure of waiting) watcher.observe(figure);
addEventListener("beforeprint", () => drawAll([...waiting]));
