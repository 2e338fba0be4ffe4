// Keeps a page up to date in place. Pages are whole without it.
const PAUSE_MS = 3000;
const PATIENCE_MS = 10000;
const main = document.querySelector("main");
const pause = document.getElementById("pause");
const clock = document.getElementById("clock");
let timer;
let waiting = false;

// Not location.href: fetch refuses an address that holds a password.
const addressNow = () => location.origin + location.pathname + location.search;
let shownAddress = addressNow();

// Children are matched by id, or else by their kind and their place among that kind.
function keyed(parent) {
  const seen = new Map();
  return new Map(
    [...parent.childNodes].map((child) => {
      const kind = child.id || `${child.nodeName}.${child.classList?.[0]}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${kind} ${seen.get(kind)}`, child];
    }),
  );
}

// Makes `old` like `fresh`. What holds the focus is never moved or removed, as that would lose it.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  const focus = document.activeElement;
  if (old === pause || old.matches("[data-scripted]")) return old;
  if (old.matches("form") && old.contains(focus)) return old;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const before = keyed(old);
  const wanted = [...keyed(fresh)].map(([key, child]) =>
    before.has(key) ? patch(before.get(key), child) : child,
  );
  for (const child of before.values()) {
    if (wanted.includes(child)) continue;
    if (child.contains(focus)) {
      child.classList.add("outdated");
      wanted.splice([...old.childNodes].indexOf(child), 0, child);
    } else child.remove();
  }
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next || child.contains(focus)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
  return old;
}

// The elements on the screen that match, each with its distance from the screen's top.
function inView(selector) {
  return [...main.querySelectorAll(selector)]
    .map((element) => ({ element, box: element.getBoundingClientRect() }))
    .filter(({ box }) => box.height && box.bottom > 0 && box.top < innerHeight);
}

function shiftsOf(seen) {
  return seen
    .filter(({ element }) => element.isConnected)
    .map(({ element, box }) => element.getBoundingClientRect().top - box.top);
}

// Scrolls so that what was being read stays where it was, whatever `change` does above it. That is
// the first line, from the focus on, that has kept its distance to the next. Where rows only change
// places none has, and their panel stays.
function keepingView(change) {
  const lines = inView("h2, p, li, tbody tr, dt, figure, form, .choices, .tile");
  const focused = lines.findIndex(({ element }) => element.contains(document.activeElement));
  const panels = inView(":scope > *");
  const isAtTop = scrollY === 0;
  change();
  if (isAtTop) return;
  const shifts = shiftsOf(lines.slice(Math.max(Math.min(focused, lines.length - 2), 0)));
  const kept = shifts.find((shift, at) => Math.abs(shift - shifts[at + 1]) < 1);
  scrollBy(0, kept ?? shiftsOf(panels)[0] ?? 0);
}

function warn(reason) {
  const banner = document.getElementById("stale");
  const text = reason && `${reason} This page shows ${clock.title}.`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.classList.toggle("paused", reason.startsWith("Paused"));
}

async function refresh() {
  if (waiting) return;
  clearTimeout(timer);
  waiting = true;
  const address = addressNow();
  try {
    if (document.hidden) return;
    const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!answer.ok) return warn(`Out of date: the server answers with error ${answer.status}.`);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (address !== addressNow()) return;
    const isPaused = pause.ariaPressed === "true";
    const isAskedFor = address !== shownAddress; // as the map does, with no reload
    shownAddress = address;
    if (isPaused && !isAskedFor) return warn("Paused.");
    const selection = getSelection();
    if (!isAskedFor && !selection.isCollapsed && selection.containsNode(main, true)) {
      return warn("Paused while text is selected.");
    }
    keepingView(() => {
      for (const part of ["main", "footer"]) {
        patch(document.querySelector(part), page.querySelector(part));
      }
      dispatchEvent(new Event("refreshed"));
    });
    document.title = page.title;
    warn(isPaused ? "Paused." : "");
  } catch {
    warn("Out of date: the server does not answer.");
  } finally {
    waiting = false;
    timer = setTimeout(refresh, address === addressNow() ? PAUSE_MS : 0);
  }
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.ariaPressed = String(pause.ariaPressed !== "true");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  addEventListener("readdressed", refresh);
  timer = setTimeout(refresh, PAUSE_MS);
}
