"""A period's figures, as each page and export of the dashboard has them."""

import csv
import io
import re
from decimal import Decimal

from gateway.core.currencies import FIAT_DECIMALS
from gateway.ledger.model import KINDS_OF
from tests.support.dashboard import text_of

LINES = tuple(KINDS_OF)


def csv_rows(person, path, **query):
    reply = person.get(path, **query)
    assert reply.status_code == 200, text_of(reply)
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def total(rows, column, **having):
    return sum(Decimal(row[column]) for row in rows if having.items() <= row.items())


def agreed_report(person, **query):
    """Each figure by its line and asset, once everything else is found to agree with it."""
    rows = csv_rows(person, "~/report.csv", **query)
    ledger, payments = [
        csv_rows(person, f"~/{name}.csv", **query) for name in ("ledger", "payments")
    ]
    figures = {(row["line"], row["asset"]): row for row in rows}
    (currency,) = {row["currency"] for row in rows + ledger}
    assert {row["store_currency"] for row in payments} <= {currency}
    for (line, asset), figure in figures.items():
        value, of_asset = Decimal(figure["value"]), {} if asset == "total" else {"asset": asset}
        assert value.as_tuple().exponent == -FIAT_DECIMALS[currency]
        if line in LINES:
            assert total(ledger, "fiat_change", line=line, **of_asset) == value
            if of_asset:
                assert total(ledger, "change", line=line, **of_asset) == Decimal(figure["amount"])
        elif line != "price_changes":
            assert total(ledger, "fiat_value", line=line, **of_asset) == value
        if asset == "total":
            assert total(rows, "value", line=line) == 2 * value
        if line == "closing_balance":
            assert total(rows, "value", asset=asset) == 2 * value
            assert asset == "total" or total(rows, "amount", asset=asset) == 2 * total(
                [figure], "amount"
            )

    sales, refunds = [Decimal(figures[line, "total"]["value"]) for line in ("sales", "refunds")]
    assert [total(payments, name) for name in ("sales", "refunds")] == [sales, refunds]
    sold, refunded = f"{sales} {currency}", f"{refunds} {currency}"
    listed, report = [
        person.read(path, **query).replace(",", "") for path in ("~/payments", "~/report")
    ]
    assert not payments or f"Sales: {sold} . Refunds: {refunded}" in listed
    assert f"Sales {sales} Refunds {refunds}" in report
    if "month" in query:
        page = person.get("~", **query)
        assert f"Sales {sold} Refunds {refunded}" in text_of(page).replace(",", "")
        bars = re.findall(r"<title>\d+ \w+: (\S+) ", page.text)
        assert sum(Decimal(each.replace(",", "")) for each in bars) == sales
    return figures
