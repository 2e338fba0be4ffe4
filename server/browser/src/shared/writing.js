// Numbers and times, as the server writes them on the same page.
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const two = (number) => String(number).padStart(2, "0");
const forms = new Map();

export function number(value, digits = Math.abs(value) < 1e9 ? 12 : 15) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15))
    return Number(value.toPrecision(digits)).toExponential();
  if (!forms.has(digits)) {
    forms.set(digits, new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits }));
  }
  return forms.get(digits).format(value + 0);
}

export const amount = (value, unit) => `${number(value)} ${unit ?? ""}`.trim();

// The city's clocks, wherever the browser is. `zone` is a name, or seconds ahead of UTC.
export class Clock {
  constructor(zone) {
    const isNamed = typeof zone === "string";
    this.shift = isNamed ? 0 : zone;
    this.form = new Intl.DateTimeFormat("en-GB", {
      timeZone: isNamed ? zone : "UTC",
      timeZoneName: "short",
      hourCycle: "h23",
      year: "numeric",
      month: "numeric",
      day: "numeric",
      hour: "numeric",
      minute: "numeric",
      second: "numeric",
    });
  }

  read(time) {
    const parts = this.form.formatToParts((time + this.shift) * 1000);
    const named = parts.map(({ type, value }) => [type, type === "timeZoneName" ? value : +value]);
    const face = Object.fromEntries(named);
    face.monthName = MONTHS[face.month - 1];
    face.minutes = `${two(face.hour)}:${two(face.minute)}`;
    face.seconds = `${face.minutes}:${two(face.second)}`;
    return face;
  }

  // A date whose local fields show the city's time, as uPlot wants it.
  asLocalDate(time) {
    const { year, month, day, hour, minute, second } = this.read(time);
    const date = new Date(2000, 0, 1);
    date.setFullYear(year, month - 1, day);
    date.setHours(hour, minute, second, (time - Math.floor(time)) * 1000);
    return date;
  }

  // A time that comes twice, as clocks go back, is given with its zone.
  written(time, withSeconds) {
    const face = this.read(time);
    const repeats = [-3600, 3600].some((hour) => this.read(time + hour).minutes === face.minutes);
    const day = `${face.day} ${face.monthName} ${face.year}`;
    const text = `${day}, ${withSeconds ? face.seconds : face.minutes}`;
    return repeats ? `${text} ${face.timeZoneName}` : text;
  }

  stretch(first, last) {
    const [from, to] = [first, last].map((time) => this.written(time, last - first < 60));
    const day = from.slice(0, from.indexOf(",") + 2);
    return from === to ? from : `${from} to ${to.startsWith(day) ? to.slice(day.length) : to}`;
  }
}
