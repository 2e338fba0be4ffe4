// Fetches a proof without leaving the page, and says how far it has got. The server answers 202
// until the node has signed, and names the address at which to ask again.
const PAUSE_MS = 1000;
let running;

function show(...content) {
  document.getElementById("proof-progress")?.replaceChildren(...content);
}

function save(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function download(address, signal) {
  let shown;
  show("Making the proof…");
  for (;;) {
    // With no password in the address, which fetch would refuse.
    const plain = address.origin + address.pathname + address.search;
    const answer = await fetch(plain, { headers: { Accept: "text/html" }, signal });
    if (answer.status === 200) {
      const name = answer.headers.get("Content-Disposition").split("filename=")[1];
      save(await answer.blob(), name);
      return `Saved as ${name}.`;
    }
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.status !== 202) return (page.getElementById("why") ?? page.body).textContent;
    const progress = page.getElementById("progress");
    for (const link of progress.querySelectorAll("a")) {
      link.href = new URL(link.getAttribute("href"), address);
      link.dataset.proof = "";
    }
    if (shown !== progress.textContent) {
      shown = progress.textContent;
      show(...progress.childNodes);
    }
    address = new URL(answer.headers.get("Refresh").split("url=")[1], address);
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-proof]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (running?.link === link) return;
  running?.stop.abort();
  const box = document.getElementById("proof-progress");
  if (box.contains(link)) running.link.focus();
  const mine = { link, stop: new AbortController() };
  running = mine;
  box.classList.add("busy");
  const outcome = await download(new URL(link.href), mine.stop.signal).catch(
    () => "The server does not answer. Try again.",
  );
  if (running !== mine) return;
  if (box.contains(document.activeElement)) link.focus();
  running = undefined;
  box.classList.remove("busy");
  show(outcome);
});
