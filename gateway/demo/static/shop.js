"use strict";

setInterval(async () => {
  const shown = document.getElementById("live");
  const reply = await fetch(shown.dataset.url).catch(() => null);
  if (!reply?.ok) return;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.getElementById("live");
  if (fresh.innerHTML !== shown.innerHTML) shown.replaceWith(fresh);
}, 1000);
