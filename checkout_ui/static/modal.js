// For a shop's own pages: shows the checkout in a modal. docs/guides/checkout.md says how.
(() => {
  "use strict";
  if (window.Tillwatch) return;

  // A frame that has loaded and stays silent this long was refused, or holds an error.
  const PATIENCE_MS = 3000;
  const gateway = new URL(document.currentScript.src).origin;
  let modal = null;

  const announce = (name, detail) => dispatchEvent(new CustomEvent(`tillwatch:${name}`, { detail }));

  function open(address) {
    const url = new URL(address, location.href);
    if (url.origin !== gateway) throw new Error(`Tillwatch: ${url.origin} is not the gateway`);
    if (modal?.url === url.href) return;
    close();
    const [dialog, frame] = ["dialog", "iframe"].map((name) => document.createElement(name));
    // Set by script, which a shop's content security policy lets through.
    dialog.style.cssText = `width: min(464px, 100vw - 16px); height: min(820px, 100dvh - 32px); max-width: none;
      max-height: none; margin: auto; padding: 0; border: 0; border-radius: 16px; overflow: hidden;
      color-scheme: light dark; box-shadow: 0 0 0 100vmax rgb(14 17 23 / 55%)`;
    frame.style.cssText = "display: block; width: 100%; height: 100%; margin: 0; border: 0; visibility: hidden";
    Object.assign(frame, { src: url, allow: "clipboard-write" });
    const own = (modal = { dialog, frame, url: url.href, payment: {} });

    frame.addEventListener("load", () => {
      clearTimeout(own.timer);
      own.timer = setTimeout(() => {
        console.warn(`Tillwatch: no modal on ${location.origin}. Is it listed in the store's settings?`);
        close({ quietly: true });
        location.assign(url);
      }, PATIENCE_MS);
      frame.contentWindow.postMessage({ tillwatch: "hello" }, gateway);
    });
    dialog.addEventListener("close", () => modal === own && close());
    dialog.addEventListener("click", () => close());
    dialog.append(frame);
    document.body.append(dialog);
    dialog.showModal();
  }

  function close({ quietly } = {}) {
    if (!modal) return;
    const { dialog, timer, payment } = modal;
    modal = null;
    clearTimeout(timer);
    dialog.close();
    dialog.remove();
    if (!quietly) announce("close", payment);
  }

  addEventListener("message", ({ source, origin, data }) => {
    if (!modal || source !== modal.frame.contentWindow || origin !== gateway) return;
    if (data?.tillwatch === "close") return close();
    if (data?.tillwatch !== "shown") return;
    const { dialog, frame, timer, payment } = modal;
    clearTimeout(timer);
    dialog.ariaLabel = frame.title = data.title;
    if (frame.style.visibility) {
      frame.style.visibility = "";
      frame.focus();
    }
    if (data.state && (data.state !== payment.state || data.reference !== payment.reference_id)) {
      modal.payment = { reference_id: data.reference, state: data.state };
      announce("state", modal.payment);
    }
  });

  document.addEventListener("click", (event) => {
    const link = event.target.closest?.("a[data-tillwatch]");
    const wantsTab = event.ctrlKey || event.metaKey || event.shiftKey;
    if (link?.origin !== gateway || wantsTab || !window.HTMLDialogElement) return;
    event.preventDefault();
    open(link.href);
  });

  window.Tillwatch = { open, close };
})();
