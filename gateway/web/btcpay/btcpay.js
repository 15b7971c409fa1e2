// BTCPay's names for the modal above.
(() => {
  "use strict";
  if (window.btcpay) return;

  const STATUS = { open: "New", confirming: "Processing", paid: "Settled", expired: "Expired", cancelled: "Invalid" };
  let server = document.currentScript.src.replace(/\/modal\/btcpay\.js.*/, "");
  const listeners = {};
  const listenFor = (name) => (listener) => void (listeners[name] = listener);

  addEventListener("tillwatch:state", ({ detail }) => {
    listeners.message?.({ data: { invoiceId: detail.reference_id, status: STATUS[detail.state] } });
  });
  addEventListener("tillwatch:close", () => {
    listeners.leave?.();
    listeners.message?.({ data: "close" });
  });

  window.btcpay = {
    setApiUrlPrefix: (prefix) => void (server = prefix.replace(/\/+$/, "")),
    showInvoice(id) {
      listeners.enter?.();
      Tillwatch.open(`${server}/i/${encodeURIComponent(id)}`);
    },
    // Plugins take "close" for the buyer giving up.
    hideFrame() {
      listeners.leave?.();
      Tillwatch.close({ quietly: true });
    },
    onModalWillEnter: listenFor("enter"),
    onModalWillLeave: listenFor("leave"),
    onModalReceiveMessage: listenFor("message"),
  };
})();
