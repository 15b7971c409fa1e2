"""An invoice and its payment methods, as BTCPay shows them."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import msgspec

from gateway.core.errors import Unavailable
from gateway.core.money import ZERO, plain, round_down, round_up
from gateway.payments.records.loading import Shown, load_dossiers
from gateway.payments.records.view import MAX_DEPOSITS_SHOWN, PaymentObject, amount_text
from gateway.payments.rules.model import Deposit, Payment, Place
from gateway.payments.rules.quoting import still_owed
from gateway.web.api.operations import Call
from gateway.web.btcpay.stores import Json, methods_of
from gateway.webhooks.btcpay import TRANSFER_STATUS, Invoice, method_id

# For plugins that stop asking after it. An address is watched for ever.
MONITORING_MINUTES = 24 * 60


def invoice(call: Call, shown: PaymentObject, payment: Payment | None = None) -> Json:
    """`payment` is needed only once there is money."""
    seen = msgspec.convert(shown, Invoice, from_attributes=True)
    allowed = [
        name
        for name, (network, symbol) in methods_of(call).items()
        if shown.assets is None or {symbol, f"{symbol}@{network}"} & set(shown.assets)
    ]
    created, expires = int(shown.created_at.timestamp()), int(shown.expires_at.timestamp())
    return {
        "id": shown.reference_id,
        "storeId": call.store.id,
        "amount": shown.amount,
        "paidAmount": amount_text(seen.received, shown.currency),
        "currency": shown.currency,
        "type": "Standard",
        "checkoutLink": shown.url,
        "createdTime": created,
        "expirationTime": expires,
        "monitoringExpiration": expires + 60 * MONITORING_MINUTES,
        "status": seen.state,
        "additionalStatus": _additional_status(seen, payment),
        "availableStatusesForManualMarking": ["Invalid"] if seen.state == "New" else [],
        "archived": False,
        "metadata": seen.their_metadata,
        "checkout": {
            "speedPolicy": "MediumSpeed",
            "paymentMethods": allowed,
            "defaultPaymentMethod": None,
            "lazyPaymentMethods": True,
            "expirationMinutes": round((expires - created) / 60),
            "monitoringMinutes": MONITORING_MINUTES,
            "paymentTolerance": float(call.store.tolerance_percent),
            "redirectURL": shown.return_url,
            "redirectAutomatically": False,
            "defaultLanguage": None,
        },
        "receipt": {"enabled": True, "showQR": False, "showPayments": True},
    }


def _additional_status(seen: Invoice, payment: Payment | None) -> str:
    if seen.state == "Invalid":
        return "Marked" if seen.closed_reason == "merchant" else "None"
    if seen.state in ("New", "Expired"):
        # Never PaidLate, on which some plugins ship. Late money pays once a person accepts it.
        return "PaidPartial" if seen.transfers else "None"
    if payment and payment.is_paid and payment.filled_in_time < payment.amount - payment.tolerance:
        return "Marked"
    return "PaidOver" if payment and seen.is_over(payment.tolerance) else "None"


def rates_paid_at(deposits: Sequence[Deposit]) -> dict[Place, Decimal]:
    """A plugin books each transfer at its method's one rate, so that is their weighted mean."""
    rates = {each.place: each.rate for each in deposits if each.counts and each.rate}
    for place in rates:
        own = [each for each in deposits if each.place == place and each.fills]
        if len({each.rate for each in own}) > 1:
            worth, amount = sum([d.value for d in own], ZERO), sum([d.amount for d in own], ZERO)
            rates[place] = round_up(worth / amount, 18)
    return rates


async def methods(call: Call, shown: Shown) -> list[Json]:
    """Those that were paid with, as Magento takes only one coin. Before that, all on offer."""
    payment, offers = shown.payment, call.services.payments.offers
    rates = rates_paid_at(payment.deposits)
    if not rates:
        on_offer = [place for place in methods_of(call).values() if payment.offers(*place)]
        for network, symbol in on_offer:
            if quote := payment.latest_quote(symbol):
                rates[network, symbol] = quote.rate
                continue
            with suppress(Unavailable):
                market = await offers.rate(call.unit, symbol, payment.currency, call.now)
                rates[network, symbol] = market.in_currency
    (dossier,) = (await load_dossiers(call.unit, [payment.id])).dossiers
    addresses = {each.scope: each.address for each in dossier.addresses}
    return [_method(call, shown, place, rate, addresses) for place, rate in rates.items()]


def _method(
    call: Call, shown: Shown, place: Place, rate: Decimal, by_scope: dict[str, str]
) -> Json:
    payment, catalog, (network, symbol) = shown.payment, call.services.catalog, place
    quote = call.services.payments.presenter.show(payment, shown.tip_heights).quote
    if quote and (quote.network, quote.asset) != place:
        quote = None
    issued = by_scope.get(catalog[network].scope, "") if network in catalog else ""
    address, decimals = quote.address if quote else issued, catalog.asset_decimals.get(symbol, 18)
    own = [each for each in payment.deposits if each.place == place and each.counts]
    paid = sum([each.amount for each in own if each.status != "orphaned"], ZERO)
    elsewhere = [d for d in payment.deposits if d.place != place and (d.fills or d.is_on_its_way)]
    paid_elsewhere = round_down(sum([each.value for each in elsewhere], ZERO) / rate, decimals)
    due = plain(round_up(still_owed(payment) / rate, decimals))
    return {
        "paymentMethodId": method_id(catalog, network, symbol),
        "currency": symbol,
        "activated": bool(quote or own),
        "destination": address if quote or own else "",
        "paymentLink": quote and quote.uri,
        "rate": plain(rate),
        "amount": plain(round_up(payment.amount / rate, decimals)),
        "paymentMethodPaid": plain(paid),
        "totalPaid": plain(paid + paid_elsewhere),
        "due": quote.amount if quote and payment.is_open else due,
        "paymentMethodFee": "0",
        "payments": [
            {
                "id": each.tx_hash or each.id,
                "receivedDate": int(each.time.timestamp()),
                "value": plain(each.amount),
                "fee": "0",
                "status": TRANSFER_STATUS[each.status],
                "destination": address,
            }
            for each in own[-MAX_DEPOSITS_SHOWN:]
        ],
    }
