// Draws each chart of a page, and again when status.js has brought new data.
import { LiveChart } from "./chart/live.js";
import "./chart/place.js";
import "./chart/range.js";
import { dark } from "./shared/elements.js";

const charts = new Map(); // by the element that holds the plot

function update() {
  for (const [plot, chart] of charts) {
    if (plot.isConnected) continue;
    chart.clear();
    charts.delete(plot);
  }
  for (const plot of document.querySelectorAll(".chart .plot")) {
    if (!charts.has(plot)) charts.set(plot, new LiveChart(plot.closest(".chart")));
    charts.get(plot).update();
  }
}

addEventListener("refreshed", update);
dark.addEventListener("change", () => {
  for (const chart of charts.values()) chart.draw();
});
update();
