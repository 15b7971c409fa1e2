// Keeps the page up to date. The server renders every view; without this, the page reloads.
"use strict";

const POLL_MS = 1500;
const FINAL_POLL_MS = 15000;

let deadline = 0;
let lastHtml = "";
let timer = 0;

const live = () => document.getElementById("live");

function readDeadline(section) {
  const countdown = section.querySelector("#countdown");
  deadline = countdown ? Date.now() + 1000 * Number(countdown.dataset.seconds) : 0;
}

// The countdown differs on every fetch, and must not count as a change.
function comparable(section) {
  const copy = section.cloneNode(true);
  copy.querySelector("#countdown")?.remove();
  return copy.outerHTML;
}

function tick() {
  const countdown = document.getElementById("countdown");
  if (!countdown) return;
  const seconds = Math.max(0, Math.round((deadline - Date.now()) / 1000));
  countdown.textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function show(section) {
  readDeadline(section);
  const html = comparable(section);
  if (html === lastHtml) return;
  lastHtml = html;
  const focused = document.activeElement.id;
  live().replaceWith(section);
  if (focused) document.getElementById(focused)?.focus();
  document.getElementById("announcement").textContent = section.querySelector("h2").textContent;
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.ok) show(page.getElementById("live"));
  } catch {
    // Offline, or the gateway is restarting. The next try catches up.
  }
  const isFinal = ["paid", "closed"].includes(live().dataset.situation);
  clearTimeout(timer);
  timer = setTimeout(refresh, isFinal || document.hidden ? FINAL_POLL_MS : POLL_MS);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    getSelection().selectAllChildren(source);
  }
});

// The payer comes back from a wallet app.
document.addEventListener("visibilitychange", () => document.hidden || refresh());

document.documentElement.classList.add("has-script");
readDeadline(live());
lastHtml = comparable(live());
setInterval(tick, 250);
timer = setTimeout(refresh, POLL_MS);
