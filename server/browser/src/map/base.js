// What the markers are drawn on: the city's tile address, its file, or else its districts' extents.
import { polygonArea, polygonCentroid, polygonHull } from "d3-polygon";
import L from "leaflet";
import { colour, element } from "../shared/elements.js";
import { ownAddress } from "./points.js";

const MOST_NAMES = 300;
const LETTER = 8; // pixels

// Gives a function that draws it again, in the page's new colours.
export function drawBase(map, base, holder) {
  const credit = L.control.attribution({ prefix: false });
  const layer = L.layerGroup().addTo(map);
  // Leaflet takes markup, and the city gave text.
  const tell = (text) => credit.addAttribution(element("p", {}, text).innerHTML).addTo(map);
  if (base.attribution) tell(base.attribution);
  // Tile services ask who uses them. They learn the site, and not the page.
  const tiles = { referrerPolicy: "strict-origin", maxZoom: map.getMaxZoom() };
  if (base.tiles) L.tileLayer(base.tiles, tiles).addTo(map);

  async function draw() {
    const address = ownAddress("map/base");
    layer.clearLayers();
    try {
      if (base.file === "geojson") {
        drawShapes(map, layer, await (await fetch(address)).json(), holder, Boolean(base.tiles));
      } else if (base.file) {
        const { fromArchive } = await import("./archive.js");
        const { tiles, attribution } = await fromArchive(address, holder);
        tiles.addTo(layer);
        if (attribution && !base.attribution) tell(attribution);
      }
    } catch {
      tell("The base map did not load.");
    }
  }
  draw();
  return draw;
}

function drawShapes(map, layer, shapes, holder, isOverTiles) {
  const [color, fillColor] = [
    colour(holder, isOverTiles ? "place" : "border"),
    colour(holder, "land"),
  ];
  const look = { color, fillColor, weight: 1, fillOpacity: isOverTiles ? 0 : 1 };
  // Behind a track, whichever of the two arrives first.
  if (!map.getPane("shapes")) map.createPane("shapes").style.zIndex = 250;
  const options = { pane: "shapes", interactive: false };
  const pointToLayer = (_, place) => L.circleMarker(place, { ...options, radius: 2 });
  L.geoJSON(shapes, { ...options, style: look, pointToLayer }).addTo(layer);
  const areas = shapes.features.filter((each) => /Polygon/.test(each.geometry.type));
  holder.classList.toggle("bare", !areas.length);
  const named = areas.filter((each) => each.properties.name);
  for (const { geometry, properties } of named.length <= MOST_NAMES ? named : []) {
    const polygons = geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates;
    const size = (ring) => Math.abs(polygonArea(ring));
    const [largest] = polygons.map(([outer]) => outer).sort((a, b) => size(b) - size(a));
    if (size(largest))
      writeName(
        map,
        layer,
        properties.name,
        largest.map(([x, y]) => [y, x]),
      );
  }
}

export function drawDistricts(map, layer, points, holder) {
  const byDistrict = new Map();
  for (const { district, place } of points.filter((point) => point.district)) {
    if (!byDistrict.has(district)) byDistrict.set(district, []);
    byDistrict.get(district).push(place);
  }
  layer.clearLayers();
  const look = {
    color: colour(holder, "border"),
    weight: 1,
    fillOpacity: 0.15,
    interactive: false,
  };
  for (const [name, places] of byDistrict) {
    const hull = polygonHull(places);
    if (!hull || !polygonArea(hull)) continue;
    L.polygon(hull, look).addTo(layer);
    if (byDistrict.size <= MOST_NAMES) writeName(map, layer, name, hull);
  }
}

// It shows at the scales at which its area is wide enough for it.
function writeName(map, layer, name, outline) {
  const html = element("span", { ariaHidden: "true" }, name);
  const icon = L.divIcon({ html, className: "place-name", iconSize: [0, 0] });
  const options = { icon, interactive: false, keyboard: false, pane: "shadowPane" };
  const [marker, bounds] = [L.marker(polygonCentroid(outline), options), L.latLngBounds(outline)];
  marker.on("add", () => {
    const fit = () => {
      const width = map.project(bounds.getNorthEast()).x - map.project(bounds.getSouthWest()).x;
      html.hidden = width < LETTER * name.length;
    };
    map.on("zoomend", fit);
    marker.once("remove", () => map.off("zoomend", fit));
    fit();
  });
  marker.addTo(layer);
}
