// A table that shows, and prints, one page of its rows. Its caption says which.
import { element } from "../shared/elements.js";
import { number } from "../shared/writing.js";

export const FIRST_PAGE_ROWS = 100;
const PAGE_SIZES = [FIRST_PAGE_ROWS, 1000, 10_000];

/** Each column is a heading, a class, and a function of the row. */
export function pagedTable(title, columns, rows, label = title) {
  const cell = (tag, className, content) => element(tag, { className }, content);
  const line = (row) =>
    element("tr", {}, ...columns.map(([, kind, of]) => cell("td", kind, of(row))));
  const head = element("tr", {}, ...columns.map(([heading, kind]) => cell("th", kind, heading)));
  const [caption, body] = [element("caption", { ariaLive: "polite" }), element("tbody")];
  const sizes = element("select", {}, ...PAGE_SIZES.map((size) => new Option(number(size), size)));
  const turn = (text, pages) =>
    element("button", { type: "button", onclick: () => show(start + pages * sizes.value) }, text);
  const [previous, next] = [turn("Previous", -1), turn("Next", 1)];
  let start = 0;

  function show(from) {
    start = from;
    const end = Math.min(start + Number(sizes.value), rows.length);
    const part = `: rows ${number(start + 1)} to ${number(end)} of ${number(rows.length)}`;
    caption.textContent = end - start < rows.length ? title + part : title;
    body.replaceChildren(...rows.slice(start, end).map(line));
    previous.disabled = start === 0;
    next.disabled = end === rows.length;
  }

  sizes.addEventListener("change", () => show(0));
  show(0);
  const table = element("table", {}, caption, element("thead", {}, head), body);
  const controls = [previous, next, element("label", {}, "Rows to show and print ", sizes)];
  return element(
    "div",
    { className: "table" },
    rows.length > FIRST_PAGE_ROWS && element("div", { className: "controls" }, ...controls),
    element("div", { className: "rows", role: "group", ariaLabel: label, tabIndex: 0 }, table),
  );
}
