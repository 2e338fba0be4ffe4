// A link or form that shows the same page with another query, such as Earlier, leaves the focus
// and the view where they were. The pages of a list start at their top, unless by keyboard.
const KEY = "pqcity-place";
const CONTROLS = "a, button, input, select";

function remember(control, target) {
  if (!control || target.pathname !== location.pathname || target.hash) return;
  const anchor = control.closest("[id]");
  const place = {
    path: location.pathname,
    id: anchor.id,
    index: [...anchor.querySelectorAll(CONTROLS)].indexOf(control),
    top: control.getBoundingClientRect().top,
  };
  storage()?.setItem(KEY, JSON.stringify(place));
}

function restore() {
  const place = JSON.parse(storage()?.getItem(KEY) ?? "null");
  storage()?.removeItem(KEY);
  const anchor = place?.path === location.pathname && document.getElementById(place.id);
  const control =
    anchor && (place.index < 0 ? anchor : anchor.querySelectorAll(CONTROLS)[place.index]);
  if (!control) return;
  control.focus({ preventScroll: true });
  scrollBy(0, control.getBoundingClientRect().top - place.top);
}

// A browser that refuses cookies refuses this too.
function storage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

addEventListener("click", (event) => {
  const link = event.target.closest?.("main a[href]");
  const isElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || isElsewhere || (event.detail && link.closest(".pager"))) return;
  remember(link, new URL(link.href));
});
addEventListener("submit", (event) => {
  const form = event.target.closest("main form");
  if (!form || event.defaultPrevented) return;
  const control = form.contains(document.activeElement) ? document.activeElement : event.submitter;
  remember(control, new URL(form.getAttribute("action") ?? "", location));
});
restore();
