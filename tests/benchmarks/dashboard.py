"""Each page, search and list with a million payments stored, against a thousand."""

import time
from functools import partial
from statistics import median

import psutil

from gateway.core import clock
from gateway.stores.api_keys import NewKey, create_api_key
from gateway.web.btcpay.permissions import ASK_FOR_REFUNDS, VIEW_INVOICES, VIEW_STORE, WEBHOOKS
from tests.benchmarks.harness.backlog import add_backlog
from tests.benchmarks.harness.load import load
from tests.benchmarks.harness.stock import FEW, MANY, OLD_ENDPOINT, ORDER, staged
from tests.support.dashboard import add_person
from tests.support.gateway import in_database


class Visitor:
    def __init__(self, stage):
        self.gateway, self.shop = stage.gateway, stage.shop
        self.person = add_person(stage.gateway, stage.shop)
        self.sample = stage.sample | {"endpoint": OLD_ENDPOINT, "customer": stage.sample["n"] // 5}
        self.plugin_key = in_database(self.gateway.database_url, self.connect_plugin)
        asked = self.person.http.post(
            f"{self.gateway.url}{BTCPAY_STORE.format(store=self.shop.store_id)}/pull-payments",
            headers={"Authorization": f"token {self.plugin_key}"},
            json={"name": f"Refund of order-{stage.sample['n']}", "amount": "5", "currency": "USD"},
        )
        asked.raise_for_status()
        ((request,),) = self.gateway.sql("SELECT id FROM refund_request")
        ((follow_up,),) = self.gateway.sql("SELECT min(id) FROM follow_up")
        self.sample |= {"store": self.shop.store_id, "request": request, "follow_up": follow_up}
        self.gateway.sql("UPDATE payment SET paid_at = closed_at WHERE id = %s", self.sample["id"])
        self.gateway.kill("worker", "watch dev-a")

    async def connect_plugin(self, unit):
        permissions = [VIEW_INVOICES, VIEW_STORE, WEBHOOKS, ASK_FOR_REFUNDS]
        key = NewKey("Plugin", "btcpay", self.person.email, permissions)
        return await create_api_key(unit, self.shop.store_id, False, key, clock.now())

    def microseconds(self, path):
        url = self.person.path(path.format_map(self.sample))
        key = f"token {self.plugin_key}" if "/btcpay" in path else f"Bearer {self.shop.api_key}"
        headers = {"Authorization": key}
        if not path.startswith("~"):
            url = self.gateway.url + url
        times = []
        for _ in range(9):
            started = time.perf_counter()
            self.person.http.get(url, headers=headers).raise_for_status()
            times.append(time.perf_counter() - started)
        return 1e6 * median(times)

    def export(self):
        """Rows a second, and how far the web process grew meanwhile."""
        web = psutil.Process(self.gateway.processes["web"].pid)
        before = peak = web.memory_info().rss
        rows, started = 0, time.perf_counter()
        with self.person.http.stream("GET", self.person.path("~/payments.csv")) as reply:
            for chunk in reply.iter_bytes():
                rows += chunk.count(b"\n")
                peak = max(peak, web.memory_info().rss)
        return rows - 1, rows / (time.perf_counter() - started), (peak - before) / 1e6


BTCPAY_STORE = "/btcpay/api/v1/stores/{store}"
PATHS = {
    "Overview, 90 days": "~?days=90",
    "To do": "~/to-do",
    "Balances": "~/balances",
    "Report, a month": "~/report?month={at:%Y-%m}",
    "  a year, as CSV": "~/report.csv?from={at:%Y}-01-01&to={at:%Y}-12-31",
    "  a figure's entries": "~/ledger?month={at:%Y-%m}&line=sales",
    "  a figure that has none": "~/ledger?line=payouts&asset=USDC",
    "Payments": "~/payments",
    "  of a month": "~/payments?month={at:%Y-%m}",
    "  an old page": "~/payments?after={id}",
    "  by status": "~/payments?status=FILLED",
    "  by a status that none has": "~/payments?status=REPLACED",
    "  by date": "~/payments?to={at:%Y-%m-%d}",
    "One payment": "~/payments/{id}",
    "Follow-ups": "~/follow-ups",
    "  one of them": "~/follow-ups/{follow_up}",
    "Unmatched money": "~/follow-ups/unmatched",
    "Payouts": "~/payouts",
    "  several at once": "~/payouts/batch",
    "  a plugin's refund request": "~/refund-requests/{request}",
    "Endpoints": "~/webhooks",
    "Deliveries": "~/deliveries",
    "  delivered": "~/deliveries?status=delivered",
    "  failed": "~/deliveries?status=failed",
    "  held, of which there are none": "~/deliveries?status=held",
    "  by endpoint": "~/deliveries?endpoint={endpoint}",
    "  by event": "~/deliveries?event=payment.filled",
    "  by an event that none has": "~/deliveries?event=payment.reversed",
    "  by payment": "~/deliveries?payment={id}",
    "One delivery": "~/deliveries/dlv_{suffix}1",
    "Wallets": "~/settings/wallets",
    "Checkout settings": "~/settings/checkout",
    "A receipt": "/pay/{id}/receipt",
    "The API reference": "/docs/api-reference",
    "BTCPay: an invoice": "/btcpay/api/v1/invoices/{id}",
    "  its payment methods": "/btcpay/api/v1/invoices/{id}/payment-methods",
    "  invoices": BTCPAY_STORE + "/invoices",
    "  of an order": BTCPAY_STORE + "/invoices?orderId=order-{n}",
    "  that are settled": BTCPAY_STORE + "/invoices?status=Settled&take=25",
    "  that are processing, as none is": BTCPAY_STORE + "/invoices?status=Processing",
    "  the store": BTCPAY_STORE,
    "  its payment methods, too": BTCPAY_STORE + "/payment-methods",
    "  its webhooks": BTCPAY_STORE + "/webhooks",
    "API: unmatched money": "/api/v1/unmatched-deposit",
    "API: payments of a customer": "/api/v1/payment?customer_id=customer-{customer}",
    "API: follow-ups": "/api/v1/follow-up",
    "API: deliveries": "/api/v1/delivery",
    "API: networks": "/api/v1/network",
    "API: one payment's events": "/api/v1/event?reference_id={id}",
    # Few enough that at either size each call finds events that have no place in the feed yet.
    "API: events": "/api/v1/event?limit=25",
}
# Each finds about as many at either size, so that the pages are of one length.
SEARCHES = {
    "a reference": "{id}",
    "an order": "ORDER-{n}",
    "a customer": "customer-{customer}",
    "an email": "Ann <buyer{customer}@example.com>",
    "an address": "{address}",
    "a hash": "{tx_hash}",
    "the start of a hash": "{tx_hash:.10}",
    "a word that all have": "example.com",
    "a word that a third have": "CRÈME",
    "a letter": "e",
    "a common word, with a status": "example.com&status=FILLED",
    "a word and a status that few have together": "mug&status=FILLED&limit=30",
    "a common word, with a status that none has": "mug&status=REPLACED",
    "a common word, on an old page": "mug&after={id}",
    "an absent word": "nothing",
    "an absent word of two letters": "zq",
    "an absent order": "order-99999999",
    "an absent word, with a status": "nothing&status=CANCELLED",
}
BACKLOG_PATHS = {
    "Endpoints": "~/webhooks",
    "Deliveries": "~/deliveries",
    "  pending": "~/deliveries?status=pending",
    "  held": "~/deliveries?status=held",
    "  dropped": "~/deliveries?status=dropped",
    "API: pending deliveries": "/api/v1/delivery?status=pending",
}
# It reads past the backlog. An index for it would slow every delivery.
UNINDEXED_PATHS = {
    "Pending, of another endpoint": "~/deliveries?status=pending&endpoint={endpoint}"
}


def run(folder, cluster, report):
    with staged(folder, cluster, FEW) as small, staged(folder, cluster, MANY) as large:
        few, many = Visitor(small), Visitor(large)

        def compare(paths, at_most=2):
            for name, path in paths.items():
                times = partial(many.microseconds, path), partial(few.microseconds, path)
                report.compare(name, *times, rounds=3, unit=" us", at_most=at_most)

        report.heading(f"With {MANY:,} payments stored, against {FEW:,}")
        compare(PATHS)
        for face, path in ("Search", "~/payments?q="), ("API", "/api/v1/payment?search="):
            compare({f"{face}: {name}": path + text for name, text in SEARCHES.items()}, at_most=3)
        rows, rate, growth = many.export()
        assert rows >= MANY
        report.state("Export of all, in rows", f"{rate:,.0f}/s")
        report.state("  the web process grows by", f"{growth:.0f} MB", growth < 30, "< 30")

        report.heading(f"With {MANY // 10:,} deliveries waiting, against {FEW:,}")
        for stage, count in (small, FEW), (large, MANY // 10):
            add_backlog(stage, "http://127.0.0.1:1/", count)
        compare(BACKLOG_PATHS)
        compare(UNINDEXED_PATHS, at_most=None)

    with staged(folder, cluster, MANY) as searched, staged(folder, cluster, MANY) as bare:
        for table in "payment", "deposit_address":
            bare.gateway.sql(f"ALTER TABLE {table} DISABLE TRIGGER is_searched")
        report.heading("What search costs a shop")
        rates = partial(creating_rate, searched), partial(creating_rate, bare)
        report.compare("Create a payment, against no search", *rates, rounds=5, at_least=0.9)


def creating_rate(stage):
    """What is left to pack is dropped afterwards, or that work would slow the other side."""
    order = {**ORDER, "invoice_id": "ORD-{n}", "customer_email": "buyer{n}@example.com"}
    target = stage.folder, stage.shop.api_key, stage.gateway.url, ["/api/v1/payment"]
    rate = load(*target, order, seconds=10)
    stage.gateway.sql("TRUNCATE search_entry")
    return rate
