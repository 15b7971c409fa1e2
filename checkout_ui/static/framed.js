// The checkout's side of the modal. Its policy lets only the store's own sites frame it.
"use strict";

if (window.parent !== window) {
  let site = null;
  const tell = (message) => site && parent.postMessage(message, site);
  const tellState = () => {
    const { reference, state } = document.getElementById("live")?.dataset ?? {};
    tell({ tillwatch: "shown", title: document.title, reference, state });
  };
  const close = () => tell({ tillwatch: "close" });

  addEventListener("message", (event) => {
    if (event.source !== parent || event.data?.tillwatch !== "hello") return;
    site = event.origin;
    document.getElementById("close").hidden = false;
    tellState();
  });
  document.addEventListener("checkout:shown", tellState);
  document.addEventListener("keydown", (event) => event.key === "Escape" && close());
  document.addEventListener("click", (event) => {
    if (event.target.closest("#close")) close();
    // The shop and the wallet do not belong in the frame.
    const link = event.target.closest("a:not([target])");
    if (link && (link.origin !== location.origin || link.matches("#return, #way-back"))) link.target = "_top";
  });
}
