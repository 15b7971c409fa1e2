// Small comforts. Every page works without them.
"use strict";

document.documentElement.classList.add("has-script");

document.addEventListener("click", async (event) => {
  for (const menu of document.querySelectorAll(".switcher[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
  const form = event.target.closest("[data-ticks-all]")?.form;
  for (const box of form?.elements ?? []) {
    if (box.type === "checkbox" && !box.checked) box.click();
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

// Tells a form from the others on its page, across a reload.
function nameOfForm(form) {
  const action = form.getAttribute("action");
  const alike = [...form.getRootNode().forms].filter((each) => each.getAttribute("action") === action);
  return `${action} ${alike.indexOf(form)}`;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || form.id === "handover") return;
  if (form.ariaBusy === "true") {
    event.preventDefault();
    return;
  }
  form.ariaBusy = "true";
  history.replaceState({ ...history.state, [nameOfForm(form)]: form.elements.once.value }, "");
});

// Back fetches the page anew and fills in what was typed. With the key that it was sent under,
// the gateway knows that form for the same one.
addEventListener("pageshow", (event) => {
  const isBack = event.persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (!isBack) history.replaceState(null, "");
  if (!isBack) document.getElementById("handover")?.submit();
  for (const form of document.forms) {
    form.ariaBusy = null;
    const key = history.state?.[nameOfForm(form)];
    if (key) form.elements.once.value = key;
  }
});
