"""Each page, search and list with a million payments stored, against a thousand."""

import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil
import psycopg

from tests.support.anvil import running_chain
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway, new_database, section_for

# One a minute, back from now. A tenth are paid, and each has an event and a delivery. One in
# fifteen has a follow-up and a failed delivery, so that those lists fill a page at either size.
FILL = """
    CREATE TEMPORARY TABLE made AS
    SELECT n, at, suffix, 'pay_' || suffix AS id, n %% 10 = 0 AS is_paid,
           '0x' || left(digest, 40) AS address, '0x' || digest AS tx_hash
    FROM generate_series(%(count)s, 1, -1) AS n,
         LATERAL (SELECT now() - n * interval '1 minute' AS at) AS moment,
         LATERAL (SELECT encode(sha256(n::text::bytea), 'hex') AS digest) AS hashed,
         LATERAL (
             SELECT lpad(to_hex((extract(epoch FROM at) * 1e6)::bigint), 15, '0')
                 || left(digest, 28) AS suffix
         ) AS named;

    INSERT INTO payment (
        id, store_id, livemode, amount, currency, decimals, tolerance, invoice_id, customer_id,
        customer_email, created_at, expires_at, version, status, closed_reason, closed_at,
        shipping, sequence, event_at, quoted_networks
    )
    SELECT id, %(store)s, false, 20, 'USD', 2, 0.2, 'order-' || n, 'customer-' || n / 5,
           'buyer' || n / 5 || '@example.com', at, at, 1,
           CASE WHEN is_paid THEN 'FILLED' ELSE 'CANCELLED' END,
           CASE WHEN NOT is_paid THEN 'expired' END, at, 'go', 1, at, '{}'
    FROM made;

    INSERT INTO deposit_address (
        scope, match_key, address, payment_id, wallet_id, index, derivation, issued_at
    )
    SELECT 'evm', address, address, id, 'wallet', n, '{}', at FROM made;

    INSERT INTO transfer (
        id, network, payment_id, match_key, asset, asset_key, decimals, units, tx_hash, inferred,
        spends, maturity, first_seen_at, sent_at, block_hash, block_height, block_time
    )
    SELECT 'dep_' || n, 'old', id, address, 'USDC', 'usdc', 6, 2e7, tx_hash, false,
           '{}', 0, at, at, tx_hash, n, at
    FROM made WHERE is_paid;

    INSERT INTO event (id, store_id, type, payment_id, sequence, body)
    SELECT 'evt_' || suffix, %(store)s, 'payment.created', id, 1, %(body)s FROM made;

    INSERT INTO delivery (
        id, store_id, endpoint_id, event_id, event_type, payment_id, format, brief, says_paid,
        status, created_at
    )
    SELECT 'dlv_' || suffix || '1', %(store)s, %(endpoint)s, 'evt_' || suffix,
           CASE WHEN is_paid THEN 'payment.filled' ELSE 'payment.created' END, id, 'standard',
           false, false, CASE WHEN n %% 15 = 0 THEN 'failed' ELSE 'delivered' END, at
    FROM made;

    INSERT INTO follow_up (
        id, store_id, livemode, reference_id, reason, amount, currency, status, created_at
    )
    SELECT 'fup_' || suffix, %(store)s, false, id, 'late', 20, 'USD', 'open', at
    FROM made WHERE n %% 15 = 0;

    INSERT INTO daily_total
    SELECT %(store)s, at::date, '', count(*), count(*), count(*) FILTER (WHERE is_paid), 0
    FROM made GROUP BY at::date
    UNION ALL
    SELECT %(store)s, at::date, 'USDC', 0, 0, 0, 20 * count(*)
    FROM made WHERE is_paid GROUP BY at::date;

    ANALYZE;
"""
BODY = """{"event": "payment.created", "timestamp_ms": 0, "amount": "20.00", "currency": "USD",
           "quote": null, "deposits": []}"""


class FilledStore:
    def __init__(self, resources, folder, cluster, chain, count):
        folder = folder / f"dashboard-{count}"
        folder.mkdir()
        gateway = Gateway(
            folder, new_database(cluster), {"dev-a": section_for(chain, poll_seconds=5)}
        )
        self.gateway = resources.enter_context(gateway)
        self.shop = gateway.add_store()
        endpoint = self.shop.post(
            "/webhook-endpoint", url="http://127.0.0.1:1/", events=["endpoint.test"]
        )
        self.person = add_person(gateway, self.shop)
        gateway.kill("worker", "watch dev-a")
        values = {
            "count": count,
            "store": self.shop.store_id,
            "endpoint": endpoint["id"],
            "body": BODY,
        }
        with psycopg.connect(
            gateway.database_url, cursor_factory=psycopg.ClientCursor
        ) as connection:
            connection.execute(FILL, values)
            sample = connection.execute("SELECT * FROM made WHERE n = %s", [count * 7 // 10])
            self.sample = dict(
                zip([each.name for each in sample.description], sample.fetchone(), strict=True)
            )
            connection.execute("CHECKPOINT")
        self.sample |= {"endpoint": endpoint["id"], "customer": self.sample["n"] // 5}

    def microseconds(self, path):
        url = self.person.path(path.format_map(self.sample))
        headers = {"Authorization": f"Bearer {self.shop.api_key}"}
        if url.startswith("/api"):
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


PATHS = {
    "Overview, 90 days": "~?days=90",
    "Payments": "~/payments",
    "  an old page": "~/payments?after={id}",
    "  by status": "~/payments?status=FILLED",
    "  by a status that none has": "~/payments?status=REPLACED",
    "  by date": "~/payments?to={at:%Y-%m-%d}",
    "  search by reference": "~/payments?q={id}",
    "  search by order": "~/payments?q=order-{n}",
    "  search by customer": "~/payments?q=customer-{customer}",
    "  search by email": "~/payments?q=buyer{customer}@example.com",
    "  search by address": "~/payments?q={address}",
    "  search by hash": "~/payments?q={tx_hash}",
    "  search for nothing, with a status": "~/payments?q=nothing&status=CANCELLED",
    "One payment": "~/payments/{id}",
    "Follow-ups": "~/follow-ups",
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
    "API: payments of a customer": "/api/v1/payment?customer_id=customer-{customer}",
    "API: events": "/api/v1/event",
}


def run(folder, cluster, report):
    with running_chain("dev-a", 31337) as chain, ExitStack() as resources:
        few, many = (
            FilledStore(resources, folder, cluster, chain, count) for count in (1000, 10**6)
        )
        print("With 1,000,000 payments, against 1,000:")
        for name, path in PATHS.items():
            times = partial(many.microseconds, path), partial(few.microseconds, path)
            report.compare(f"  {name}", *times, rounds=3, unit=" us", at_most=2)
        rows, rate, growth = many.export()
        assert rows == 10**6
        report.state("  Export of all, in rows", f"{rate:,.0f}/s")
        report.state("    the web process grows by", f"{growth:.0f} MB", growth < 30, "< 30")
