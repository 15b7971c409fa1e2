"""The words and amounts that a person is shown before deciding on a payment's money."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from gateway.core.money import ZERO, unmistakable
from gateway.networks.catalog import Catalog
from gateway.payments.follow_ups.alerts import order_name
from gateway.payments.records.view import amount_text
from gateway.payments.rules.model import FollowUp, Payment, Place
from gateway.payments.rules.refund_shares import Share, rounded


def sum_text(amount: Decimal, currency: str) -> str:
    return f"{unmistakable(f'{Decimal(amount_text(amount, currency)):,f}')} {currency}"


def left_by_place(shares: Iterable[Share], catalog: Catalog) -> dict[Place, str]:
    """Such as "30 USDC on Base", for what is neither refunded nor reserved."""
    left: defaultdict[Place, Decimal] = defaultdict(Decimal)
    for share in shares:
        left[share.deposit.place] += share.left
    texts = {}
    for (network, symbol), exact in left.items():
        if amount := rounded(exact, catalog.asset_decimals.get(symbol, 18)):
            where = catalog[network].title if network in catalog else network
            texts[network, symbol] = f"{sum_text(amount, symbol)} on {where}"
    return texts


def order_facts(payment: Payment, follow_up: FollowUp, seen_amount: Decimal) -> dict[str, str]:
    """With what the order would lack if only the money that was seen were accepted."""
    currency = payment.currency
    facts = {"For": order_name(payment), "Due": sum_text(payment.amount, currency)}
    if follow_up.reason != "reversed":
        label = follow_up.reason.replace("_", " ").capitalize()
        facts[label if label != "Short" else "Arrived"] = sum_text(seen_amount, currency)
    missing = follow_up.missing_amount
    if missing and follow_up.reason != "reversed":
        missing += max(follow_up.amount - seen_amount, ZERO)
    if missing:
        facts["Missing"] = sum_text(missing, currency)
    return facts
