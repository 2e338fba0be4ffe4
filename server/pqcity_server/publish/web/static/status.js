// Keeps a page up to date in place. Pages are whole without it.
const PAUSE_MS = 3000;
const PATIENCE_MS = 10000;
const main = document.querySelector("main");
const pause = document.getElementById("pause");
const clock = document.getElementById("clock");
let timer;
let waiting = false;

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
  try {
    if (document.hidden) return;
    // Not location.href: fetch refuses an address that holds a password.
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!answer.ok) return warn(`Out of date: the server answers with error ${answer.status}.`);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (pause.ariaPressed === "true") return warn("Paused.");
    const selection = getSelection();
    if (!selection.isCollapsed && selection.containsNode(main, true)) {
      return warn("Paused while text is selected.");
    }
    for (const part of ["main", "footer"]) {
      patch(document.querySelector(part), page.querySelector(part));
    }
    document.title = page.title;
    dispatchEvent(new Event("refreshed"));
    warn("");
  } catch {
    warn("Out of date: the server does not answer.");
  } finally {
    waiting = false;
    timer = setTimeout(refresh, PAUSE_MS);
  }
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.ariaPressed = String(pause.ariaPressed !== "true");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, PAUSE_MS);
}
