// A page that waits for something fetches itself, and shows what has changed.
"use strict";

{
  const CONTROLS = "input:not([type=hidden]), select, textarea";
  const edited = new WeakSet();
  let isPressed = false;

  function contentOf(page) {
    for (const each of page.querySelectorAll("noscript")) each.remove();
    return page.querySelector(".frame")?.innerHTML.replace(/name="once" value="\w+"/g, "");
  }

  const nameOfControl = (control) =>
    [control.form && nameOfForm(control.form), control.name, control.type === "radio" && control.value].join();
  const nameOfFold = (fold) => {
    const form = fold.querySelector("form");
    return form ? nameOfForm(form) : fold.querySelector("summary").textContent;
  };
  const byName = (page, selector, nameOf) =>
    new Map([...page.querySelectorAll(selector)].map((each) => [nameOf(each), each]));

  function show(fresh) {
    const focused = document.activeElement;
    const [controls, folds] = [byName(fresh, CONTROLS, nameOfControl), byName(fresh, "details", nameOfFold)];
    for (const [name, fold] of byName(document, "details", nameOfFold)) {
      if (folds.has(name)) folds.get(name).open = fold.open;
    }
    const forms = byName(fresh, "form[method=post]", nameOfForm);
    for (const [name, form] of byName(document, "form[method=post]", nameOfForm)) {
      if (forms.has(name)) forms.get(name).elements.once.value = form.elements.once.value;
    }
    // The very fields move over, with their text and their cursor.
    for (const [name, control] of byName(document, CONTROLS, nameOfControl)) {
      const isInUse = edited.has(control) || control === focused;
      if (isInUse) controls.get(name)?.replaceWith(control);
      else if (control.type === "radio" && controls.has(name)) controls.get(name).checked = control.checked;
    }
    document.querySelector(".frame").replaceWith(fresh.querySelector(".frame"));
    focused.focus({ preventScroll: true });
    document.dispatchEvent(new Event("updated"));
  }

  async function fetchPage() {
    const reply = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(20_000) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    return fresh.querySelector(".frame") && fresh;
  }

  async function keepUp() {
    let shown = contentOf(document);
    for (let turn = 0; document.querySelector("[data-waits]"); turn += 1) {
      await new Promise((resume) => setTimeout(resume, turn < 60 ? 2000 : 10_000));
      const fresh = !document.hidden && (await fetchPage().catch(() => null));
      const isSelecting = getSelection().type === "Range" && !document.activeElement.matches(CONTROLS);
      // A new frame would close the phone's menu.
      const isBusy = isPressed || isSelecting || document.querySelector("form[aria-busy=true], :popover-open");
      if (fresh && !isBusy && contentOf(fresh) !== shown) {
        shown = contentOf(fresh);
        show(fresh);
      }
    }
  }

  document.addEventListener("input", (event) => edited.add(event.target));
  for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(type, () => (isPressed = type === "pointerdown"));
  }
  keepUp();
}
