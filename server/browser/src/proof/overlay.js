// What the server lays over a reading: a calibration, a valid range or a mark (docs/values.md).
const FAR = 1e18; // seconds, beyond every time
const LARGEST = 1e100;
const STEPS_A_UNIT = 1e9;

export const PLAIN = {
  since: -FAR,
  until: FAR,
  gain: null,
  offset: 0,
  wraps: false,
  validLow: null,
  validHigh: null,
  mark: null,
  reason: null,
};

/** The stretches are in order of time. A reading with no time counts as the earliest. */
export function stretchAt(stretches, when) {
  const time = when ?? -FAR;
  let [low, high] = [0, stretches.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (time < stretches[middle].since) high = middle;
    else low = middle + 1;
  }
  const found = stretches.at(low - 1) ?? PLAIN;
  return found.since <= time && time < found.until ? found : PLAIN;
}

/** The value that the server publishes, and why that is not simply the signed one. */
export function judge(value, noData, stretch) {
  const { gain, validLow, validHigh, mark } = stretch;
  if (mark !== null) return { published: null, flag: "marked" };
  if (value === null) return { published: null, flag: null };
  if (value === noData) return { published: null, flag: "no_data" };
  const published = gain === null ? value : calibrated(value, stretch);
  const isTooLarge = gain !== null && Math.abs(value) >= LARGEST;
  if (isTooLarge || published < (validLow ?? -Infinity) || published > (validHigh ?? Infinity)) {
    return { published: null, flag: "out_of_range" };
  }
  return { published, flag: gain === null ? null : "calibrated" };
}

function calibrated(raw, { gain, offset, wraps }) {
  let value = (Math.abs(raw) < 1 / LARGEST ? 0 : raw * gain) + offset;
  const size = Math.abs(value) + Math.abs(offset);
  const slack = 0.5 / STEPS_A_UNIT;
  if (wraps && value < -slack) value += 360;
  else if (wraps && value >= 360 - slack) value -= 360;
  return size >= 0.01 && size <= 1e6 ? roundToEven(value * STEPS_A_UNIT) / STEPS_A_UNIT : value;
}

const roundToEven = (value) =>
  Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
