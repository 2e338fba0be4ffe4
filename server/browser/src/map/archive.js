// A PMTiles file as a layer. This is loaded only for a city that has one.
import { leafletRasterLayer, PMTiles, TileType } from "pmtiles";
import {
  CircleSymbolizer,
  GeomType,
  LineSymbolizer,
  leafletLayer,
  PolygonSymbolizer,
} from "protomaps-leaflet";
import { colour, dark } from "../shared/elements.js";

export async function fromArchive(address, holder) {
  const archive = new PMTiles(address);
  const { tileType, minZoom, maxZoom } = await archive.getHeader();
  const about = await archive.getMetadata().catch(() => ({}));
  // The file's own credit may be markup, of which only the text is shown.
  const credit = new DOMParser().parseFromString(about.attribution ?? "", "text/html");
  const attribution = credit.body.textContent;
  if (tileType !== TileType.Mvt) {
    const zooms = { minNativeZoom: minZoom, maxNativeZoom: maxZoom, maxZoom: 19 };
    return { tiles: leafletRasterLayer(archive, zooms), attribution };
  }
  const names = (about.vector_layers ?? []).map((each) => each.id);
  const isProtomaps = ["earth", "roads", "water"].every((name) => names.includes(name));
  const look = isProtomaps
    ? { flavor: dark.matches ? "dark" : "light", lang: navigator.language.split("-")[0] }
    : { paintRules: names.flatMap((name) => plainRules(name, holder)) };
  const options = { url: archive, maxDataZoom: maxZoom, maxZoom: 19, attribution: "" };
  return { tiles: leafletLayer({ ...options, ...look }), attribution };
}

// For layers that the city has made itself, whose meaning is not known.
function plainRules(dataLayer, holder) {
  const [border, land] = [colour(holder, "border"), colour(holder, "land")];
  return [
    [GeomType.Polygon, new PolygonSymbolizer({ fill: land, stroke: border, width: 1 })],
    [GeomType.Line, new LineSymbolizer({ color: border, width: 1 })],
    [GeomType.Point, new CircleSymbolizer({ fill: border, radius: 2 })],
  ].map(([type, symbolizer]) => {
    return { dataLayer, symbolizer, filter: (_zoom, feature) => feature.geomType === type };
  });
}
