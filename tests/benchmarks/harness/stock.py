"""A running gateway whose store has a history. Each is filled once by SQL, and then copied."""

import secrets
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psycopg
import uvloop
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import dict_row

from gateway.demo.dev_chain import DevChain
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.payments.records.totals import add_up_changes
from gateway.payments.search.indexing import catch_up
from tests.support.gateway import Gateway, in_database, new_database, section_for
from tests.support.nodes.anvil import Chain, running_chain
from tests.support.shop import Shop
from tests.support.waiting import eventually

FEW, MANY = SIZES = 1000, 1_000_000
ORDER = {"amount": "19.99", "network": "dev-a", "asset": "USDC"}
BLOCK_SECONDS = 2
DEMO_SETTINGS = {
    "sweep_threshold_usd",
    "sweep_fee_cap_percent",
    "funds_check_seconds",
    "recent_days",
}
OLD_ENDPOINT = "we_old"

# One a minute, back from now. A tenth are paid, and each has a quote, an address, an event and a
# delivery. One in fifteen has a follow-up and a failed delivery, so that those lists fill a page at
# either size.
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
        customer_email, description, created_at, expires_at, version, status, closed_reason,
        closed_at, shipping, sequence, event_at, quoted_networks
    )
    SELECT id, %(store)s, false, 20, 'USD', 2, 0.2, 'order-' || n, 'customer-' || n / 5,
           'buyer' || n / 5 || '@example.com',
           (ARRAY['Blue mug', 'Annual plan', 'Café crème'])[n %% 3 + 1] || ', no. ' || n %% 997,
           at, at, 1,
           CASE WHEN is_paid THEN 'FILLED' ELSE 'CANCELLED' END,
           CASE WHEN NOT is_paid THEN 'expired' END, at, 'go', 1, at, '{}'
    FROM made;

    INSERT INTO quote (payment_id, asset, created_at, expires_at, rate, usd_rate, decimals, least)
    SELECT id, 'USDC', at, at, 1, 1, 2, 0.01 FROM made;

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

    INSERT INTO endpoint (id, store_id, url, events, format, sealed_secret, created_at)
    SELECT %(endpoint)s, %(store)s, 'http://127.0.0.1:1', '{endpoint.test}', 'standard', '', now();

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

    INSERT INTO total_change (store_id, moment, created, quoted, converted, paid)
    SELECT %(store)s, at, 1, 1, is_paid::int, is_paid::int FROM made;

    INSERT INTO ledger_entry (
        id, subject, turn, store_id, kind, network, asset, amount, credit, debit, payment_id,
        currency, rate, rate_source, fiat_value, fiat_change, occurred_at, created_at
    )
    SELECT 'led_' || suffix, id, 1, %(store)s, 'deposit', 'old', 'USDC', 20, 'deposits',
           'cold_wallet', id, 'USD', 1, 'payment', 20, 20, at, at
    FROM made WHERE is_paid;
"""
BODY = """{"event": "payment.created", "timestamp_ms": 0, "amount": "20.00", "currency": "USD",
           "quote": null, "deposits": []}"""


class Stock(NamedTuple):
    database: str
    store_id: str
    api_key: str
    # One of the old payments, as a row of `made`.
    sample: dict


class Stage(NamedTuple):
    folder: Path
    chain: Chain
    gateway: Gateway
    shop: Shop
    sample: dict


@cache
def stock(folder, cluster, count):
    url = new_database(cluster)
    networks = {"dev-a": section_for(DevChain("dev-a", "Dev chain A", 31337, 1))}
    shop = Gateway(folder, url, networks).add_store(wait=False)
    values = {"count": count, "store": shop.store_id, "endpoint": OLD_ENDPOINT, "body": BODY}
    with psycopg.connect(
        url, autocommit=True, cursor_factory=psycopg.ClientCursor, row_factory=dict_row
    ) as connection:
        connection.execute(FILL, values)
        sample = connection.execute("SELECT * FROM made WHERE n = %s", [count * 7 // 10]).fetchone()
        connection.execute("DROP TABLE made")
        connection.execute("UPDATE store SET time_zone = 'Asia/Kolkata'")
        in_database(url, add_up_changes)
        uvloop.run(_index_for_search(url))
        connection.execute("VACUUM ANALYZE")
    return Stock(conninfo_to_dict(url)["dbname"], shop.store_id, shop.api_key, sample)


async def _index_for_search(url):
    async with Database(url) as database:
        await catch_up(database, rests=False)


@contextmanager
def copy_of(cluster, template):
    name = f"copy_{secrets.token_hex(4)}"
    with psycopg.connect(cluster, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        try:
            yield make_conninfo(cluster, dbname=name)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def staged(folder, cluster, count, roles=None, **changes):
    """With one anvil chain, which mines on demand and is read block by block."""
    filled = stock(folder, cluster, count)
    folder = Path(tempfile.mkdtemp(dir=folder))
    with (
        copy_of(cluster, filled.database) as url,
        running_chain("dev-a", 31337, "--gas-limit", str(10**9)) as chain,
    ):
        section = chain.config_section(confirmations=3, block_seconds=BLOCK_SECONDS)
        networks = {
            "dev-a": {key: section[key] for key in section.keys() - DEMO_SETTINGS} | changes
        }
        gateway = Gateway(folder, url, networks, lease_seconds=Settings().lease_seconds)
        gateway.roles = roles or gateway.roles
        with gateway:
            shop = Shop(gateway.url, filled.api_key, filled.store_id)
            eventually(lambda: shop.http.post("/payment", json=ORDER).is_success)
            yield Stage(folder, chain, gateway, shop, filled.sample)


def at_each_size(measure):
    """Makes a suite of `measure(stage, report)`."""

    def run(folder, cluster, report):
        for count in SIZES:
            with staged(folder, cluster, count) as stage:
                report.heading(f"With {count:,} payments stored")
                measure(stage, report)

    return run
