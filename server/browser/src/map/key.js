// What the markers' colours mean, and how many series have each.
import { element } from "../shared/elements.js";
import { amount, number } from "../shared/writing.js";
import { CLASSES } from "./points.js";

export const TONES = { danger: "past a limit", warning: "in trouble", quiet: "not current" };

export function drawKey(holder, { points, scale }) {
  const swatch = (className) => element("i", { className });
  const steps = [...Array(CLASSES).keys()].map((step) => swatch(`class-${step}`));
  const parts = [];
  if (scale) {
    const ramp = element("span", { className: "ramp" }, ...steps);
    const high = `${amount(scale.high, scale.unit)}${scale.isCut ? " and over" : ""}`;
    parts.push(element("span", {}, number(scale.low), ramp, element("bdi", {}, high)));
  }
  for (const [tone, words] of Object.entries({
    ...(!scale && { good: "with no trouble" }),
    ...TONES,
  })) {
    const count = points.filter((point) => point.tone === tone).length;
    const look = swatch(tone === "good" ? "class-2" : tone);
    if (count) parts.push(element("span", {}, look, `${number(count)} ${words}`));
  }
  holder.replaceChildren(...parts);
}
