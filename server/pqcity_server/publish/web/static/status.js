// Fetches the page again and swaps its content, unless the tab is hidden or text is selected.
const PAUSE_MS = 3000;
const PATIENCE_MS = 30000;

async function refresh() {
  try {
    if (!document.hidden && getSelection().isCollapsed) {
      // Not location.href: fetch refuses an address that holds a password.
      const address = location.origin + location.pathname + location.search;
      const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
      if (!answer.ok) throw new Error(answer.statusText);
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      document.querySelector("main").replaceChildren(...page.querySelector("main").children);
      document.getElementById("stale").hidden = true;
    }
  } catch {
    document.getElementById("stale").hidden = false;
  }
  setTimeout(refresh, PAUSE_MS);
}

setTimeout(refresh, PAUSE_MS);
