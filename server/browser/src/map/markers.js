// Markers for the part of the map in view. Those that would overlap become one, which gives the
// range of their values and counts their troubles. Each is a button, for the keyboard.
import L from "leaflet";
import Supercluster from "supercluster";
import { element } from "../shared/elements.js";
import { amount, number } from "../shared/writing.js";
import { TONES } from "./key.js";
import { isCurrent } from "./points.js";

const SPACING = 72; // pixels
export const CAPTIONED = 12; // markers in view, up to which each has its name below it
const MOST_PICKED = 100; // as many as an address takes
const COUNTED = Object.keys(TONES);

// Decimals give way, but no digit before the point does.
const short = (value, digits) =>
  number(value, Math.min(Math.max(digits, Math.ceil(Math.log10(Math.abs(value) + 1))), 15));

function summary(point) {
  const counts = Object.fromEntries(COUNTED.map((tone) => [tone, Number(point.tone === tone)]));
  const [low, high] = isCurrent(point) ? [point.value, point.value] : [Infinity, -Infinity];
  const [values, total] = isCurrent(point) ? [1, point.value] : [0, 0];
  return { ...counts, low, high, values, total, first: point.id };
}

function merge(whole, part) {
  for (const sum of [...COUNTED, "values", "total"]) whole[sum] += part[sum];
  whole.low = Math.min(whole.low, part.low);
  whole.high = Math.max(whole.high, part.high);
  whole.first = Math.min(whole.first, part.first);
}

export class Markers {
  constructor(map, pick) {
    Object.assign(this, { map, pick });
    this.drawn = new Map(); // by the lowest id in each, so that a refresh keeps the focus
    map.on("moveend", () => this.draw());
  }

  show(data) {
    const features = data.points.map((point) => ({
      properties: point,
      geometry: { type: "Point", coordinates: [point.place[1], point.place[0]] },
    }));
    const options = { radius: SPACING, extent: 256, maxZoom: this.map.getMaxZoom() };
    this.index = new Supercluster({ ...options, map: summary, reduce: merge }).load(features);
    Object.assign(this, { data, features });
    this.draw();
  }

  mark(id) {
    this.marked = id;
    this.draw();
  }

  // Brings a series into view, as close as it takes to set it apart from others, if that can be.
  reveal(id, place) {
    const [latitude, longitude] = place;
    const around = [longitude - 1e-5, latitude - 1e-5, longitude + 1e-5, latitude + 1e-5];
    for (let zoom = this.map.getZoom(); zoom <= this.map.getMaxZoom(); zoom++) {
      const found = this.index.getClusters(around, zoom);
      if (!found.some((each) => this.members(each).some((point) => point.id === id))) continue;
      if (zoom === this.map.getZoom()) break;
      return this.map.setView(place, zoom);
    }
    this.map.panInside(place, { padding: [70, 60] });
  }

  members({ properties }) {
    if (!properties.cluster) return [properties];
    return this.index.getLeaves(properties.cluster_id, Infinity).map((each) => each.properties);
  }

  draw() {
    if (!this.index) return;
    const view = this.map.getBounds();
    const box = [view.getWest(), view.getSouth(), view.getEast(), view.getNorth()];
    const found = this.index.getClusters(box, this.map.getZoom());
    const northFirst = (a, b) => b.geometry.coordinates[1] - a.geometry.coordinates[1];
    // The opened series shows even from within a group, unless the two would stand at one place.
    const opened = this.features.find((each) => each.properties.id === this.marked);
    const pixel = ({ geometry }) => this.map.project([...geometry.coordinates].reverse());
    const isApart = opened && found.every((each) => pixel(each).distanceTo(pixel(opened)) > 1);
    if (isApart) found.push({ ...opened, key: "opened" });
    const old = this.drawn;
    this.drawn = new Map();
    for (const feature of found.sort(northFirst)) {
      const key = feature.key ?? feature.properties.first ?? feature.properties.id;
      const marker = old.get(key) ?? this.add();
      old.delete(key);
      this.drawn.set(key, marker);
      this.dress(marker, feature, found.length <= CAPTIONED);
    }
    for (const marker of old.values()) {
      if (marker.button === document.activeElement) this.map.getContainer().focus();
      marker.remove();
    }
  }

  add() {
    const button = element("button", { type: "button" });
    const icon = L.divIcon({ html: button, className: "", iconSize: [0, 0] });
    const marker = L.marker([0, 0], { icon, keyboard: false, riseOnHover: true }).addTo(this.map);
    L.DomEvent.on(button, "dblclick", L.DomEvent.stop);
    marker.on("click", () => this.open(marker.feature));
    return Object.assign(marker, { button });
  }

  // A group spreads out where it can. One whose series share a place is listed.
  open(feature) {
    const members = this.members(feature);
    const { cluster, cluster_id: id } = feature.properties;
    const zoom = cluster ? this.index.getClusterExpansionZoom(id) : Infinity;
    if (zoom > this.map.getMaxZoom()) {
      return this.pick(members.slice(0, MOST_PICKED).map((point) => point.id));
    }
    const bounds = L.latLngBounds(members.map((point) => point.place));
    const fitting = this.map.getBoundsZoom(bounds, false, L.point(2 * SPACING, 2 * SPACING));
    this.map.setView(bounds.getCenter(), Math.max(zoom, fitting));
  }

  dress(marker, feature, isCaptioned) {
    const { properties, geometry } = feature;
    const look = properties.cluster ? this.ofGroup(properties) : this.ofOne(properties);
    const isMarked = properties.id === this.marked;
    const caption = (isCaptioned || isMarked) && properties.name;
    const parts = [...look.parts, caption && element("bdi", { className: "caption" }, caption)];
    marker.feature = feature;
    marker.setLatLng([geometry.coordinates[1], geometry.coordinates[0]]);
    marker.setZIndexOffset(isMarked ? 2000 : look.className.includes("danger") ? 1000 : 0);
    marker.button.replaceChildren(...parts.filter(Boolean));
    Object.assign(marker.button, {
      className: `pin ${look.className}`,
      title: look.label,
      ariaLabel: look.label,
      ariaCurrent: isMarked ? "true" : null,
    });
  }

  colour(value) {
    return this.data.scale && Number.isFinite(value)
      ? `class-${this.data.scale.classOf(value)}`
      : "";
  }

  ofOne(point) {
    const { value, unit, tone } = point;
    const text = value === null ? "–" : `${short(value, 5)} ${unit}`.trim();
    const said = [point.name, value === null ? "no value" : amount(value, unit), point.badges];
    return {
      className: tone === "good" ? this.colour(value) : tone,
      label: said.filter(Boolean).join(", "),
      parts: [
        element("b", {}, text),
        (tone === "danger" || tone === "warning") && element("em", { className: tone }, "!"),
      ],
    };
  }

  // A group has the colour of its average, unless all of it is in one kind of trouble. Values of
  // several measures are not summed up.
  ofGroup(group) {
    const count = `${number(group.point_count)} series`;
    const ends = [...new Set([group.low, group.high].map((value) => short(value, 3)))];
    const hasRange = this.data.hasOneMeasure && group.low <= group.high;
    const troubles = COUNTED.filter((tone) => group[tone]);
    const said = [
      count,
      hasRange && `${ends.join(" to ")} ${this.data.points[0].unit}`.trim(),
      ...troubles.map((tone) => `${number(group[tone])} ${TONES[tone]}`),
    ];
    const shared = troubles.find((tone) => group[tone] === group.point_count);
    const [worst] = shared === "quiet" ? [] : troubles;
    return {
      className: `many ${shared ?? this.colour(group.total / group.values)}`,
      label: said.filter(Boolean).join(", "),
      parts: [
        element(
          "b",
          {},
          hasRange ? ends.join(group.low < 0 ? " to " : "–") : number(group.point_count),
        ),
        element("small", {}, hasRange ? count : "series"),
        worst && element("em", { className: worst }, number(group[worst])),
      ],
    };
  }
}
