"""The overview, the report, the payments' list and both exports, against one another.

Histories are booked through the ledger's own posting, in years past, so that the prices which they
move are no other test's.
"""

import html
import re
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from random import Random
from zoneinfo import ZoneInfo

import pytest

from gateway.core.ids import new_id
from gateway.core.money import round_down
from gateway.infra.db.unit import as_json
from gateway.ledger.model import Posting, Valuation
from gateway.ledger.posting import last_entries, restate
from gateway.stores.calendar import last_of_month
from tests.support.dashboard import add_person, text_of
from tests.support.gateway import in_database
from tests.support.reports import LINES, agreed_report, csv_rows, total

ACCOUNTS = {
    "deposit": ("deposits", "unswept"),
    "receipt": ("other_receipts", "unswept"),
    "sweep": ("unswept", "cold_wallet"),
    "funding": ("funding", "hot_wallet"),
    "transfer": ("cold_wallet", "deposits"),
    "refund": ("hot_wallet", "refunds"),
    "payout": ("hot_wallet", "payouts"),
    "network_fee": ("gas_wallet", "network_fees"),
}
NEW_PAYMENT = """
    INSERT INTO payment (
        id, store_id, livemode, amount, currency, decimals, tolerance, invoice_id, created_at,
        expires_at, version, status, closed_at, paid_at, shipping, sequence, event_at,
        quoted_networks
    ) VALUES (
        %(id)s, %(store)s, false, 20, %(currency)s, 2, 0, '=' || %(id)s, %(at)s, %(at)s, 1,
        %(status)s, %(at)s, %(at)s, 'go', 1, %(at)s, '{}'
    )
"""
NEW_PRICES = "INSERT INTO rate SELECT * FROM json_populate_recordset(NULL::rate, %(rows)s)"


class History:
    """What happens at a store, in order of time. It keeps its own account of that."""

    def __init__(self, seed, store_id):
        self.random, self.store_id, self.currency = Random(seed), store_id, "USD"
        self.usd = {"ETH": Decimal(2000), "USDC": Decimal(1), "EUR": Decimal("1.25")}
        self.usd["JPY"] = Decimal("0.006667")
        self.payments, self.standing = [], {}
        # When, in which asset, and by how much the store's money changed.
        self.changes = []

    def number(self, low, high):
        return Decimal(self.random.randint(int(low * 10**8), int(high * 10**8))).scaleb(-8)

    async def happen(self, unit, moments):
        for now in moments:
            self.usd = {name: round(p * self.number(0.97, 1.03), 6) for name, p in self.usd.items()}
            rows = [
                {"symbol": name, "since": now, "checked_at": now, "usd": usd, "sources": ["test"]}
                for name, usd in self.usd.items()
            ]
            await unit.execute(NEW_PRICES, rows=as_json(rows))
            if not self.payments or self.random.random() < 0.4:
                self.payments.append(new_id("pay", now))
                status = self.random.choice(["FILLED", "OVER_FILLED"])
                terms = {"store": self.store_id, "currency": self.currency, "status": status}
                await unit.execute(NEW_PAYMENT, id=self.payments[-1], at=now, **terms)
            await self._step(unit, now)

    async def _step(self, unit, now):
        before = dict(self.standing)
        what = self.random.choice([*ACCOUNTS, *5 * ["deposit"], "refund", "reorg", "reorg", "move"])
        if what in ACCOUNTS:
            self._book(what, now)
        elif self.standing:
            lost = self.standing.pop(self.random.choice(sorted(self.standing)))
            # As when unmatched money is assigned, or a deposit goes to another payment.
            if what == "move" and lost.kind in ("receipt", "deposit"):
                self._book("deposit", now, lost.asset, lost.amount)
        for _ in range(3 if what == "network_fee" else 0):
            self._book(what, now)
        await restate(unit, await last_entries(unit, before), self.standing.values(), now)
        for sign, these, others in (1, self.standing, before), (-1, before, self.standing):
            new = [these[subject] for subject in these.keys() - others.keys()]
            self.changes += [(now, each.asset, sign * each.change) for each in new]

    def _book(self, kind, now, asset=None, amount=None):
        asset = asset or self.random.choice(["ETH", "USDC"])
        usd = self.number(0.001, 0.009) if kind == "network_fee" else self.number(1, 90)
        rate = round(self.usd[asset] / self.usd.get(self.currency, 1), 6)
        subject = f"{self.store_id}{self.random.getrandbits(64)}"
        self.standing[subject] = Posting(
            subject=subject,
            store_id=self.store_id,
            kind=kind,
            network=self.random.choice(["dev-a", "dev-b"]),
            asset=asset,
            amount=amount or round(usd / self.usd[asset], 12),
            credit=ACCOUNTS[kind][0],
            debit=ACCOUNTS[kind][1],
            occurred_at=now - timedelta(minutes=30),
            payment_id=self.random.choice(self.payments[-4:])
            if kind in ("deposit", "refund")
            else None,
            valuation=Valuation(self.currency, rate, self.usd[asset])
            if kind == "deposit"
            else None,
        )

    def held(self, asset, before):
        return sum(change for at, name, change in self.changes if name == asset and at < before)

    def moments(self, start, end):
        """Most are within hours of the month's two ends, and two are at its very edges."""
        offsets = [timedelta(seconds=self.random.randint(1, 30_000)) for _ in range(28)]
        near = [*(start + each for each in offsets[:14]), *(end - each for each in offsets[14:])]
        between = [start + timedelta(days=self.random.uniform(1, 27)) for _ in range(8)]
        return sorted({start, *near, *between, end - timedelta(milliseconds=1)})


def change_settings(owner, **changes):
    fields = {"name": "Shop", "tolerance": "1", "time_to_pay": "60", "asset:ETH": "on"}
    owner.submit("~/settings", **fields, **changes)


@pytest.fixture
def past_prices(gateway):
    yield
    gateway.sql("DELETE FROM rate WHERE sources = '{test}'")


@pytest.mark.usefixtures("past_prices")
@pytest.mark.parametrize(
    ("seed", "zone", "first_month", "next_currency"),
    [(1, "Asia/Kathmandu", 11, "EUR"), (2, "America/St_Johns", 2, "JPY")],
)
def test_all_figures_agree_to_the_cent_and_a_closed_month_stays(
    gateway, seed, zone, first_month, next_currency
):
    shop = gateway.add_store(wallets={}, wait=False, time_zone=zone)
    owner, history = add_person(gateway, shop), History(seed, shop.store_id)
    days = [date(2010 + 2 * seed, first_month, 1)]
    for _ in range(3):
        days.append(last_of_month(days[-1]) + timedelta(days=1))
    edges = [datetime(d.year, d.month, 1, tzinfo=ZoneInfo(zone)).astimezone(UTC) for d in days]

    def live(moments):
        in_database(gateway.database_url, lambda unit: history.happen(unit, moments))

    closed, ledgers = {}, {}
    for day, start, end in zip(days, edges, edges[1:], strict=False):
        live(history.moments(start, end))
        month = f"{day:%Y-%m}"
        figures = closed[month] = agreed_report(owner, month=month)
        paid = csv_rows(owner, "~/payments.csv", month=month, status="FILLED")
        assert total(paid, "sales") == total([figures["sales", "total"]], "value")
        ledgers[month] = csv_rows(owner, "~/ledger.csv", month=month)
        for asset in "ETH", "USDC":
            assert Decimal(figures["opening_balance", asset]["amount"]) == history.held(
                asset, start
            )
            assert Decimal(figures["closing_balance", asset]["amount"]) == history.held(asset, end)
            price = gateway.sql(
                """
                SELECT usd FROM rate WHERE symbol = %s AND since < date_trunc('hour', %s, 'UTC')
                ORDER BY since DESC LIMIT 1
                """,
                *(asset, end),
            )[0][0]
            worth = history.held(asset, end) * price
            assert abs(Decimal(figures["closing_balance", asset]["value"]) - worth) < 0.01

    whole, months = agreed_report(owner, to=str(days[-1])), list(closed.values())
    for line in LINES:
        assert total([each[line, "total"] for each in months], "value") == total(
            [whole[line, "total"]], "value"
        )
    for earlier, later in pairwise(months):
        assert (
            earlier["closing_balance", "total"]["value"]
            == (later["opening_balance", "total"]["value"])
        )

    # A payment's sales are its `filled_amount`, and no fee is lost to rounding.
    exact = defaultdict(Decimal)
    for each in history.standing.values():
        if each.kind == "deposit":
            exact[each.payment_id] += each.amount * each.valuation.rate
    for row in csv_rows(owner, "~/payments.csv"):
        assert Decimal(row["sales"]) == round_down(exact[row["reference_id"]], 2)
    entries = [row for row in csv_rows(owner, "~/ledger.csv") if row["entry_id"]]
    for row in entries:
        worth = Decimal(row["change"]) * Decimal(row["rate"])
        assert abs(Decimal(row["fiat_change"]) - worth) < Decimal("0.02")
    fees = [row for row in entries if row["line"] == "fees"]
    exact_fees = sum(Decimal(row["change"]) * Decimal(row["rate"]) for row in fees)
    assert abs(total(fees, "fiat_change") - exact_fees) < Decimal("0.02")

    # The store goes over to another currency, and to another zone, in the middle of a month.
    moments = history.moments(edges[-1], edges[-1] + timedelta(days=28))
    live(moments[:19])
    gateway.sql("UPDATE store SET created_at = %s WHERE id = %s", edges[0], shop.store_id)
    change_settings(owner, currency=next_currency, time_zone="tokyo")
    # That was today, and the history has only come so far.
    era = [{"until": days[-1], "time_zone": zone, "currency": "USD"}]
    kept = gateway.sql("SELECT eras FROM store WHERE id = %s", shop.store_id)[0][0]
    assert [(each["time_zone"], each["currency"]) for each in kept] == [(zone, "USD")]
    gateway.sql("UPDATE store SET eras = %s WHERE id = %s", as_json(era), shop.store_id)
    history.currency = next_currency
    live(moments[19:])

    across = {"from": f"{edges[2] - timedelta(seconds=1234):%Y-%m-%dT%H:%M:%SZ}"}
    for query in {"month": f"{days[-1]:%Y-%m}"}, across:
        assert agreed_report(owner, **query)["sales", "total"]["currency"] == next_currency
    for month, figures in closed.items():
        assert csv_rows(owner, "~/report.csv", month=month) == list(figures.values())
        assert csv_rows(owner, "~/ledger.csv", month=month) == ledgers[month]

    # Each figure of a line leads to just the entries that make it.
    page = owner.get("~/report", month=month)
    links = re.findall(r'href="[^"]*/ledger\?([^"]*line=[^"]*)">([^<]*)', page.text)
    assert len(links) >= 12
    for query, figure in links[seed::3]:
        rows = owner.http.get(owner.path(f"~/ledger?{html.unescape(query)}")).text
        shown = re.findall(r'data-label="Change in USD">\s*(\S+)', rows)
        assert sum(map(Decimal, shown)) == Decimal(figure.replace(",", ""))

    # So does each figure of a period that has no start.
    page = owner.get("~/report", to=str(days[-1]))
    links = set(re.findall(r'href="[^"]*(/ledger\?[^"]*)"', page.text))
    assert {
        owner.http.get(owner.path(f"~{html.unescape(each)}")).status_code for each in links
    } == {200}

    # A restore as the second month begins may have moved the first one's entries into it.
    gateway.sql("UPDATE installation SET restored_at = %s", edges[1])
    told = ["was restored" in owner.read("~/report", month=each) for each in closed]
    gateway.sql("UPDATE installation SET restored_at = NULL")
    assert told == [True, True, False]

    assert f"Those before {days[-1]:%B %Y} are in USD" in owner.read("~/settings")
    owner.submit("~/settings/closed-months")
    restated = csv_rows(owner, "~/report.csv", month=month)[0]
    assert (restated["currency"], restated["time_zone"]) == (next_currency, "Asia/Tokyo")


def test_pages_follow_the_stores_zone_and_keep_dates_that_they_refuse(gateway, shop):
    owner, payment = add_person(gateway, shop), shop.create()
    change_settings(owner, currency="USD", time_zone="Pacific/Chatham")
    made = datetime.fromisoformat(payment["created_at"]).astimezone(ZoneInfo("Pacific/Chatham"))
    day = {"from": str(made.date()), "to": str(made.date())}
    for by in "", "created":
        page = owner.read("~/payments", by=by, **day)
        assert f"{made:%b %Y, %H:%M:%S}" in page
        assert "Times are in Pacific/Chatham" in page
    (row,) = csv_rows(owner, "~/payments.csv", **day)
    assert row["created_at"] == f"{made:%Y-%m-%d %H:%M:%S}"

    for path in "~/payments", "~/report", "~/ledger":
        reply = owner.get(path, **{"from": "2030-02-01", "to": "2030-01-01"})
        assert reply.status_code == 400
        assert "From: is after the last day" in text_of(reply)
        assert 'value="2030-02-01"' in reply.text
