// The points of pages/city_map.py, and the classes by which their values are coloured.
export const CLASSES = 5;
const OUTLIERS = 0.02; // of the values, at either end, which would crowd the rest into one class

// Not against location.href: fetch refuses an address that holds a password.
export const ownAddress = (path) => new URL(path, location.origin + location.pathname).href;

export async function loadPoints(address) {
  const answer = await fetch(ownAddress(address), { signal: AbortSignal.timeout(30000) });
  if (!answer.ok) throw new Error(answer.statusText);
  const data = await answer.json();
  const points = data.points.map(
    ([id, latitude, longitude, value, unit, tone, name, district, badges]) => {
      return { id, place: [latitude, longitude], value, unit, tone, name, district, badges };
    },
  );
  const hasOneMeasure = data.has_one_measure;
  return { points, hasOneMeasure, scale: hasOneMeasure ? scaleOf(points) : null };
}

export const isCurrent = (point) => point.value !== null && point.tone !== "quiet";

function scaleOf(points) {
  const values = Float64Array.from(points.filter(isCurrent), (point) => point.value).sort();
  const cut = Math.floor(values.length * OUTLIERS);
  const [low, high] = [values[cut], values.at(-1 - cut)];
  if (!(low < high)) return null;
  const classOf = (value) =>
    Math.min(Math.max(Math.floor(((value - low) / (high - low)) * CLASSES), 0), CLASSES - 1);
  return { low, high, classOf, isCut: cut > 0, unit: points[0].unit };
}
