// Small comforts. Every page works without them.
"use strict";

document.documentElement.classList.add("has-script");

document.addEventListener("click", async (event) => {
  for (const menu of document.querySelectorAll(".switcher[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    prompt("Copy this:", button.dataset.copy);
  }
});

// A second click must not send the form again.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) {
    event.preventDefault();
  } else {
    form.ariaBusy = "true";
  }
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
