// Keeps the page up to date. The server renders every view; without this, the page reloads.
"use strict";

// While no stream is heard: the page has none, it was refused, it broke, or a proxy is holding it back.
const POLL_MS = 4000;
const REOPEN_MS = 15000;
// The server speaks every 20 seconds, so a stream that is silent for longer is dead.
const SILENCE_MS = 45000;

let stream = null;
let openedAt = 0;
let heardAt = 0;
let askedAt = Date.now();
let isBehind = false;
let lastRequest = 0;
let shownRequest = 0;
let shownHtml = "";
let deadline = 0;
// The deadline, or sooner if the time left for a deposit will read otherwise by then.
let staleAt = 0;

const live = () => document.getElementById("live");

// Times and stamps differ from fetch to fetch, and must not count as a change.
function comparable(section) {
  const copy = section.cloneNode(true);
  copy.querySelector("#countdown")?.remove();
  return copy.innerHTML;
}

function readDeadline() {
  const after = (seconds) => (Number(seconds) ? Date.now() + 1000 * seconds : Infinity);
  deadline = after(live().dataset.goodFor);
  staleAt = Math.min(deadline, after(live().dataset.waitsGoodFor));
}

function show(section) {
  const html = comparable(section);
  if (html === shownHtml) {
    Object.assign(live().dataset, section.dataset);
  } else {
    shownHtml = html;
    const focused = document.activeElement.id;
    live().replaceWith(section);
    if (focused) document.getElementById(focused)?.focus();
    document.getElementById("announcement").textContent = section.querySelector("h2").textContent;
    document.dispatchEvent(new Event("checkout:shown"));
  }
  readDeadline();
  showTime();
}

// Resolves to whether the page is now up to date.
async function refresh() {
  const request = ++lastRequest;
  askedAt = Date.now();
  let section = null;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    // A claim link that the store has replaced is gone.
    if (reply.status === 404) location.reload();
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    section = page.getElementById("live");
  } catch {
    // Offline, or the gateway is restarting. The next try catches up.
  }
  // An answer that was overtaken must not bring an old view back.
  if (request < shownRequest) return true;
  isBehind = !section;
  document.getElementById("offline").hidden = !isBehind;
  if (section) {
    shownRequest = request;
    // The way back leads elsewhere once the money is sent.
    const [shown, fresh] = [document, section.ownerDocument].map((page) => page.querySelector("footer"));
    if (!shown.isEqualNode(fresh)) shown.replaceWith(fresh);
    show(section);
  }
  return !isBehind;
}

function hangUp() {
  stream?.close();
  stream = null;
  heardAt = 0;
}

function listen() {
  hangUp();
  openedAt = Date.now();
  if (!live().dataset.events) return;
  stream = new EventSource(live().dataset.events);
  stream.onerror = () => (heardAt = 0);
  stream.onmessage = (event) => {
    heardAt = Date.now();
    if (isBehind || event.data !== live().dataset.stamp) refresh();
  };
}

function showTime() {
  const countdown = document.getElementById("countdown");
  if (!countdown) return;
  const seconds = Math.max(0, Math.ceil((deadline - Date.now()) / 1000));
  countdown.textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  // Even with no connection, an amount whose rate has run out is not asked for.
  live().classList.toggle("lapsed", !seconds);
}

function tick() {
  if (document.hidden || "final" in live().dataset) return;
  showTime();
  const now = Date.now();
  const isDeaf = now - heardAt > SILENCE_MS;
  const isDue = now >= staleAt;
  const hasWaited = now - askedAt > POLL_MS;
  if ((isDue && askedAt < staleAt) || (hasWaited && (isDeaf || isBehind || isDue))) refresh();
  if (isDeaf && now - openedAt > REOPEN_MS) listen();
}

// A hidden tab gives its stream up, as a browser has only six connections to a host.
function resume() {
  if (document.hidden) return hangUp();
  refresh();
  listen();
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    getSelection().selectAllChildren(source);
    if (!document.execCommand("copy")) return;
  }
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.done;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
});
document.addEventListener("visibilitychange", resume);
addEventListener("online", resume);

document.documentElement.classList.add("has-script");
shownHtml = comparable(live());
readDeadline();
setInterval(tick, 250);
if (!document.hidden) listen();
