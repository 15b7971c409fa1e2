// Gives the checkout's wallet.js what it asks of its page, so that it can pay a payout.
"use strict";

const live = () => document.querySelector(".frame");

// Resolves to whether the gateway still asks for the payment that the page shows.
async function refresh() {
  const asked = (page) => page.getElementById("wallet")?.dataset.uri;
  const reply = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(10_000) });
  return asked(new DOMParser().parseFromString(await reply.text(), "text/html")) === asked(document);
}

document.addEventListener("updated", () => document.dispatchEvent(new Event("checkout:shown")));
