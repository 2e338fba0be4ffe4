// Where a moving sensor has been. Its dots tell the time and the value.
import L from "leaflet";
import { colour, element } from "../shared/elements.js";
import { amount, Clock } from "../shared/writing.js";

const MOST_DOTS = 60; // more would hide the line, so they are not painted but can be pointed at

export function drawTrack(layer, visits, holder) {
  layer.clearLayers();
  if (!visits.length) return;
  const { zone, unit } = document.querySelector(".opened").dataset;
  const clock = new Clock(JSON.parse(zone));
  const [color, halo] = [colour(holder, "line-2"), colour(holder, "panel")];
  const places = visits.map(([, , latitude, longitude]) => [latitude, longitude]);
  L.polyline(places, { color: halo, weight: 7, interactive: false }).addTo(layer);
  L.polyline(places, { color, weight: 3, interactive: false }).addTo(layer);
  visits.forEach(([time, value], at) => {
    const look = { radius: at ? 3 : 6, color, weight: 2, fillColor: halo, fillOpacity: 1 };
    if (at && visits.length > MOST_DOTS) Object.assign(look, { stroke: false, fill: false });
    const said = () => {
      const what = value === null ? "No value" : amount(value, unit);
      return element("bdi", {}, `${what}, ${clock.written(time, true)}`);
    };
    L.circleMarker(places[at], look).bindTooltip(said).addTo(layer);
  });
}
