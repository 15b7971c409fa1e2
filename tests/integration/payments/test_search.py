import asyncio
import random
from functools import partial

import psycopg
import uvloop

from gateway.infra.db.database import Database
from gateway.payments.listing import PaymentFilter, newest_payments
from gateway.payments.search import indexing
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway
from tests.support.shop import pay

# As keyboards of other languages, and programs, write spaces and accents.
ODDLY_WRITTEN = [
    "山田\u3000太郎",
    "Cre\u0300me",
    "\u200f12\u200e-ab",
    "1\u202f000",
    "No  7",
    "a\tb",
]


def test_a_payment_is_found_at_once_by_any_part_and_only_in_its_store(gateway, shop, chain):
    fields = {
        "invoice_id": "ORD-2027-10482",
        "customer_email": "Ann.Lee@example.com",
        "description": "Große TASSE,\n Café 100%",
    }
    payment = shop.quoted(**fields)
    shop.create(invoice_id="ORD-2027-10483", description="100 cups")
    gateway.add_store({}).create(**fields)
    tx_hash, address = pay(chain, payment), payment["quote"]["address"]
    shop.wait_until(payment, lambda current: current["deposits"])

    typed = ["10482", "#ord-2027-10482", "Ann <ANN.LEE@example.com>", "tasse, CAFÉ", "100%"]
    typed += [tx_hash[:12], address[-8:].upper(), f"{address[:6]}...{address[-4:]}", payment["url"]]
    for text in typed:
        found = [each["reference_id"] for each in shop.items("/payment", search=text)]
        assert found == [payment["reference_id"]], text
    assert shop.items("/payment", search="ORD_2027") == []
    for text in ODDLY_WRITTEN:
        odd = shop.create(invoice_id=text)
        assert shop.items("/payment", search=text) == [odd], text
    page = add_person(gateway, shop, "viewer").read("~/payments", q="ord-2027")
    assert "ORD-2027-10482" in page and "ORD-2027-10483" in page


ADD_PAYMENTS = """
    INSERT INTO payment (
        id, store_id, livemode, amount, currency, decimals, tolerance, description, created_at,
        expires_at, version, status, shipping, sequence, event_at, quoted_networks
    )
    SELECT id, %s, false, 1, 'USD', 2, 0, text, now(), now(), 1,
           CASE WHEN id LIKE '%%7' THEN 'PARTIALLY_FILLED' ELSE 'PENDING' END, 'go', 1, now(), '{}'
    FROM unnest(%s::text[], %s::text[]) AS new (id, text)
"""


def test_packing_changes_no_page_of_any_search(tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(indexing, "ENTRIES_PER_SHEET", 2)
    monkeypatch.setattr(indexing, "WIDEST", 16)
    store_id = Gateway(tmp_path, database_url, {}).add_store(wait=False).store_id
    chance = random.Random(1)
    texts = {f"pay_{n:04}": "".join(chance.choices("abÉЖ-12", k=12)) for n in range(620)}
    texts |= {f"pay_{n:04}": text for n, text in enumerate(ODDLY_WRITTEN, 10)}
    # Some come long after newer ones, as a late payer's hash does.
    ids = sorted(texts, key=lambda id: int(id[4:]) + chance.choice([0] * 9 + [200]))

    async def all_pages(database, wanted):
        found = []
        while True:
            after = found[-1] if found else None
            read = partial(newest_payments, store_id=store_id, wanted=wanted, after=after, limit=40)
            found += [each.id for each in await database.run(read)]
            if after == (found[-1] if found else None):
                return found

    async def check():
        async with Database(database_url) as database:
            for batch in ids[:210], ids[210:400], ids[400:]:
                connection.execute(ADD_PAYMENTS, [store_id, batch, [texts[id] for id in batch]])
                await asyncio.gather(*[indexing.catch_up(database, rests=False) for _ in "ab"])
            for n, text in enumerate(ODDLY_WRITTEN, 10):
                assert await all_pages(database, PaymentFilter(search=text)) == [f"pay_{n:04}"]
            for word in "é", "ж-", "a12", "zz", texts["pay_0003"], texts["pay_0619"][2:9]:
                having = [id for id in reversed(texts) if word.lower() in texts[id].lower()]
                assert await all_pages(database, PaymentFilter(search=word)) == having
                some = await all_pages(
                    database, PaymentFilter(search=word, status="PARTIALLY_FILLED")
                )
                assert some == [id for id in having if id.endswith("7")]

    with psycopg.connect(database_url, autocommit=True) as connection:
        uvloop.run(check())
        widths = connection.execute("SELECT width FROM search_volume ORDER BY first_sheet")
        assert [width for (width,) in widths] == [16, 16, 4, 1, 1]
