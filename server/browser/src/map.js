// The map. The server renders all around it, and status.js keeps that up to date; this follows it.
import L from "leaflet";
import "leaflet/dist/leaflet.css";
import { drawBase, drawDistricts } from "./map/base.js";
import { drawKey } from "./map/key.js";
import { CAPTIONED, Markers } from "./map/markers.js";
import { loadPoints } from "./map/points.js";
import { drawTrack } from "./map/track.js";
import { dark, element } from "./shared/elements.js";

const MS_A_POINT = 2; // between two loads, so that a large city does not tie up a phone's link
const FIT = { padding: [84, 72], maxZoom: 16, animate: false }; // with room for a caption
const atlas = document.getElementById("atlas");
const holder = document.getElementById("map");
const filters = document.getElementById("filters");
const base = JSON.parse(holder.dataset.base);
const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;

const map = L.map(holder, {
  preferCanvas: true,
  zoomSnap: base.tiles || base.file === "pmtiles" ? 1 : 0.25, // tiles blur between levels
  minZoom: 2,
  maxZoom: 19,
  zoomAnimation: !isStill,
  fadeAnimation: !isStill,
  attributionControl: false,
}).setView([0, 0], 2);
const markers = new Markers(map, (ids) => go({ at: ids.join(",") }));
const [districts, track] = [L.layerGroup().addTo(map), L.layerGroup().addTo(map)];
let loaded = { address: null, points: [], due: 0 };
let [isLoading, shown] = [false, {}];

// Changes the address, which status.js then shows with no reload.
function visit(search) {
  if (search !== location.search) history.pushState(null, "", search || location.pathname);
  dispatchEvent(new Event("readdressed"));
}

function go(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  visit(`?${query}`.replaceAll("%2C", ","));
}

function showAll() {
  const places = loaded.points.map((point) => point.place);
  const padding = places.length > CAPTIONED ? [36, 28] : FIT.padding;
  if (places.length) map.fitBounds(places, { ...FIT, padding });
}

async function updatePoints() {
  const { points: address, version } = atlas.dataset;
  const isNew = address !== loaded.address;
  if (isLoading || !(isNew || (version !== loaded.version && Date.now() >= loaded.due))) return;
  isLoading = true;
  try {
    const data = await loadPoints(address);
    const isElsewhere = !loaded.points.length || area(address) !== area(loaded.address);
    loaded = { ...data, address, version, due: Date.now() + MS_A_POINT * data.points.length };
    if (isElsewhere) showAll();
    if (isElsewhere) shown = {};
    markers.show(data);
    drawKey(document.getElementById("key"), data);
    if (!(base.file || base.tiles)) drawDistricts(map, districts, data.points, holder);
  } catch {
    const text = "The markers are out of date: the server did not send them.";
    document.getElementById("key").replaceChildren(element("b", { role: "alert" }, text));
    return;
  } finally {
    isLoading = false;
  }
  updateOpened();
  if (address !== atlas.dataset.points) updatePoints();
}

// What an address chooses, but for the measure, a change of which leaves the view where it is.
function area(address) {
  const query = new URLSearchParams(address.split("?")[1]);
  query.delete("measure");
  return String(query);
}

function updateOpened() {
  const { id, place, track: visits } = document.querySelector(".opened")?.dataset ?? {};
  const centre = JSON.parse(place ?? "null");
  markers.mark(Number(id));
  if (visits !== shown.visits) drawTrack(track, JSON.parse(visits ?? "[]"), holder);
  if (location.search !== shown.search) {
    if (visits) map.fitBounds(L.featureGroup(track.getLayers()).getBounds(), FIT);
    else if (centre) markers.reveal(Number(id), centre);
  }
  shown = { search: location.search, visits };
}

// On a phone, what was picked on the map lies below it.
function revealPicked() {
  const beside = document.getElementById("beside");
  const hidden = beside.getBoundingClientRect().top + 190 - innerHeight;
  beside.scrollTop = 0;
  if (hidden > 0) scrollBy({ top: hidden, behavior: isStill ? "auto" : "smooth" });
}

const ShowAll = L.Control.extend({
  onAdd() {
    const title = "Show every marker";
    const link = element("a", { href: "#", role: "button", title, ariaLabel: title }, "⤢");
    L.DomEvent.on(link, "click", L.DomEvent.stop).on(link, "click", showAll);
    const bar = element("div", { className: "leaflet-bar" }, link);
    L.DomEvent.disableClickPropagation(bar);
    return bar;
  },
});
new ShowAll({ position: "topleft" }).addTo(map);
L.control.scale({ imperial: false }).addTo(map);

filters.addEventListener("change", ({ target }) => go({ [target.name]: target.value, at: null }));
atlas.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place], .opened nav a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // A link that is about to go must not hold the focus, or the refresh would keep it.
  if (link.matches("[data-in-place]")) link.closest("#beside").focus({ preventScroll: true });
  visit(link.search);
});
addEventListener("popstate", () => {
  if (filters.contains(document.activeElement)) document.activeElement.blur();
  dispatchEvent(new Event("readdressed"));
});
addEventListener("refreshed", () => {
  if (!filters.contains(document.activeElement)) filters.reset();
  if (location.search !== shown.search && document.getElementById("back"))
    requestAnimationFrame(revealPicked);
  if (loaded.address === atlas.dataset.points) updateOpened();
  updatePoints();
});
new ResizeObserver(() => map.invalidateSize()).observe(holder);

// The measure that the server has chosen must not change while somebody looks at it.
const asked = new URLSearchParams(location.search);
if (!asked.get("measure") && filters.elements.measure.value !== "all") {
  asked.set("measure", filters.elements.measure.value);
  history.replaceState(null, "", `?${asked}`);
}
holder.classList.toggle("bare", !base.file);
holder.classList.toggle("outlined", base.file === "geojson");
const redrawBase = drawBase(map, base, holder);
dark.addEventListener("change", redrawBase);
updatePoints();
