// The proof page's form. A verdict is shown only while the file and fingerprint that gave it stand.
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { MAX_PROOF_BYTES } from "../proof/limits.js";
import { verify } from "../proof/verify.js";
import { failure, showProof } from "./result.js";
import "./page.css";

const BUSY_MILLISECONDS = 100; // before the browser gets a turn
const NOT_A_FINGERPRINT = "A fingerprint has exactly 64 characters, from 0 to 9 and a to f.";
const [form, chooser, fingerprint, mistake, progress, verdict, result] =
  "form file fingerprint mistake progress verdict result"
    .split(" ")
    .map((id) => document.getElementById(id));
let running = new AbortController();

function typedFingerprint() {
  const digits = fingerprint.value.replace(/[\s:\p{Cf}]/gu, "").toLowerCase();
  return /^[0-9a-f]{64}$/.test(digits) ? digits : null;
}

function clear() {
  running.abort();
  progress.hidden = true;
  for (const part of [mistake, verdict, result]) part.replaceChildren();
}

async function check() {
  clear();
  const [[file], trusted] = [chooser.files, typedFingerprint()];
  if (!file || !trusted) return;
  running = new AbortController();
  const { signal } = running;
  Object.assign(progress, { hidden: false, value: 0 });
  try {
    const proof = new Uint8Array(await file.slice(0, MAX_PROOF_BYTES + 1).arrayBuffer());
    const proved = await verify(proof, hexToBytes(trusted), reporter(signal));
    signal.throwIfAborted();
    const checked = { file: file.name, hash: bytesToHex(sha256(proof)), trusted };
    showProof(verdict, result, proved, checked);
  } catch (error) {
    if (signal.aborted) return;
    result.replaceChildren();
    verdict.replaceChildren(failure(error, file.name));
  }
  progress.hidden = true;
  verdict.scrollIntoView({ block: "nearest" });
}

function reporter(signal) {
  let rested = performance.now();
  return async (share) => {
    if (performance.now() - rested < BUSY_MILLISECONDS || document.hidden) return;
    progress.value = share;
    await new Promise((resolve) => setTimeout(resolve));
    signal.throwIfAborted();
    rested = performance.now();
  };
}

form.addEventListener("input", check);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  check();
  if (!chooser.files.length) mistake.textContent = "Choose the proof first.";
  else if (!typedFingerprint()) mistake.textContent = NOT_A_FINGERPRINT;
});

// A file that was dropped beside the form would otherwise replace the page.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  form.classList.add("dragging");
});
addEventListener("dragleave", () => form.classList.remove("dragging"));
addEventListener("drop", (event) => {
  const { files } = event.dataTransfer;
  form.classList.remove("dragging");
  if (!files.length) return;
  event.preventDefault();
  if (files.length === 1) chooser.files = files;
  else chooser.value = "";
  check();
  if (files.length > 1) mistake.textContent = "Drop one proof at a time.";
  else if (!typedFingerprint()) fingerprint.focus();
});

document.getElementById("served").hidden = location.protocol === "file:";
clear(); // a browser may have saved the page with a verdict in it
