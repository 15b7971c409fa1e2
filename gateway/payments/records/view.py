"""The payment object, as the API and the webhooks show it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.money import ZERO, plain, round_down, round_up
from gateway.networks.catalog import Catalog
from gateway.networks.network import PerQuoteNetwork
from gateway.networks.shared import SharedNetwork
from gateway.payments.rules.model import (
    ClosedReason,
    Deposit,
    DepositScreening,
    DepositStatus,
    PayeeStatus,
    Payment,
    Screening,
    ScreeningStatus,
    Status,
)
from gateway.payments.rules.quoting import amount_to_send, still_owed, terms_of
from gateway.stores.stores import Verdict

# So that a webhook stays small enough for the shop to take, whatever a payer sends.
MAX_DEPOSITS_SHOWN = 200

Amount = Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)?$", examples=["19.99"])]


class QuoteObject(Struct):
    network: str
    asset: str
    address: str
    amount: Annotated[Amount, Meta(description="Still to send, in whole units of the asset.")]
    rate: Annotated[Amount, Meta(description="One unit of the asset, in the payment's currency.")]
    uri: str | None
    expires_at: datetime
    exact: Annotated[
        bool, Meta(description="Others pay this address too, so the amount has to be just this.")
    ] = False
    reference: Annotated[
        str | None, Meta(description="A transaction that carries it counts, whatever its amount.")
    ] = None


class DepositObject(Struct):
    id: str
    network: str
    asset: str
    amount: Amount
    tx_hash: str | None
    sender: Annotated[str | None, Meta(description="Where it is known. Never refund to it.")]
    block_hash: str | None
    block_height: int | None
    confirmations: int
    required_confirmations: Annotated[
        int, Meta(description="To be confirmed. Fewer where fast confirmation applies.")
    ]
    late: bool
    dust: bool
    asset_switched_off: Annotated[
        bool, Meta(description="The store does not take its asset, so it does not fill.")
    ]
    status: DepositStatus
    final: Annotated[bool, Meta(description="It has the network's full confirmations.")]
    screening: Annotated[
        DepositScreening | None,
        Meta(description="It does not confirm while pending, and does not fill if refused."),
    ] = None


class ScreeningObject(Struct):
    id: str
    status: ScreeningStatus
    deposit_ids: list[str]
    senders: Annotated[tuple[str, ...], Meta(description="All that are known, up to 100.")]
    has_unknown_sender: bool
    amount_in_usd: Amount
    opened_at: datetime
    deadline: datetime
    at_deadline: Verdict
    resolved_at: datetime | None
    resolved_by: Annotated[
        str | None, Meta(description="A person, an API key, `list`, `deadline` or `gateway`.")
    ]
    note: str | None


class PayeeObject(Struct):
    name: Annotated[str, Meta(description="As the code has it. Anyone can make a code.")]
    city: str | None
    country: str | None
    fee: Annotated[Amount, Meta(description="What the code adds. It is a part of `amount`.")]
    status: Annotated[
        Literal["waiting", PayeeStatus], Meta(description="`paid` only on the provider's word.")
    ]


class PaymentObject(Struct):
    reference_id: str
    url: str
    livemode: bool
    status: Status
    closed_reason: ClosedReason | None
    paid: Annotated[bool, Meta(description="The shop may ship. False while a reorg has the money.")]
    paid_at: Annotated[datetime | None, Meta(description="When it first became paid.")]
    final: Annotated[
        bool, Meta(description="It is paid, and all that made it so has the full confirmations.")
    ]
    sequence: int
    amount: Amount
    currency: str
    invoice_id: str | None
    customer_id: str | None
    customer_email: str | None
    description: str | None
    metadata: Annotated[Raw, Meta(extra_json_schema={"type": ["object", "null"]})]
    return_url: str | None
    cancel_url: str | None
    assets: tuple[str, ...] | None
    replace_open: bool
    qr: str | None
    payee: PayeeObject | None
    created_at: datetime
    expires_at: datetime
    filled_amount: Amount
    confirming_amount: Amount
    remaining_amount: Amount
    filled_amount_in_usd: Amount
    quote: QuoteObject | None
    deposits: list[DepositObject]
    screening: Annotated[
        ScreeningObject | None, Meta(description="The latest, if the store screens payments.")
    ]


def amount_text(amount: Decimal, currency: str) -> str:
    """Fiat keeps its trailing zeros. An asset has too many places for that."""
    return f"{amount:f}" if currency in FIAT_DECIMALS else plain(amount)


def _floor_text(amount: Decimal, decimals: int, currency: str) -> str:
    if not amount:
        return _zero_text(decimals, currency)
    return amount_text(round_down(amount, decimals), currency)


@cache
def _zero_text(decimals: int, currency: str) -> str:
    return amount_text(round_down(ZERO, decimals), currency)


@dataclass(frozen=True)
class Presenter:
    public_url: str
    catalog: Catalog

    def show(self, payment: Payment, tip_heights: Mapping[str, int]) -> PaymentObject:
        currency, decimals = payment.currency, payment.decimals
        deposits = payment.deposits
        in_usd = sum([each.amount * (each.usd_rate or 0) for each in deposits if each.fills], ZERO)
        return PaymentObject(
            reference_id=payment.id,
            url=f"{self.public_url}/pay/{payment.id}",
            livemode=payment.livemode,
            status=payment.status,
            closed_reason=payment.closed_reason,
            paid=payment.is_paid,
            paid_at=payment.paid_at,
            final=payment.is_final,
            sequence=payment.sequence,
            amount=amount_text(payment.amount, currency),
            currency=currency,
            invoice_id=payment.invoice_id,
            customer_id=payment.customer_id,
            customer_email=payment.customer_email,
            description=payment.description,
            metadata=payment.metadata,
            return_url=payment.return_url,
            cancel_url=payment.cancel_url,
            assets=payment.assets,
            replace_open=payment.replace_open,
            qr=payment.payee.qr if payment.payee else None,
            payee=_payee(payment),
            created_at=payment.created_at,
            expires_at=payment.expires_at,
            filled_amount=_floor_text(payment.filled, decimals, currency),
            confirming_amount=_floor_text(payment.confirming, decimals, currency),
            remaining_amount=amount_text(round_up(still_owed(payment), decimals), currency),
            filled_amount_in_usd=_floor_text(in_usd, 2, "USD"),
            quote=self._quote(payment),
            deposits=[
                _deposit(each, 0 if each.is_simulated else tip_heights[each.network])
                for each in deposits[-MAX_DEPOSITS_SHOWN:]
                if each.is_listed
            ],
            screening=show_screening(payment.screening) if payment.screening else None,
        )

    def _quote(self, payment: Payment) -> QuoteObject | None:
        choice = payment.choice
        if choice is None or (quote := payment.latest_quote(choice.asset)) is None:
            return None
        amount, tagged = amount_to_send(payment, quote), choice.tagged
        if tagged and amount:
            # Any other amount may be another payment's.
            if tagged.amount is None or tagged.owed != still_owed(payment):
                return None
            amount = tagged.amount
        # The operator may have taken the network or the token out of the config since.
        network = self.catalog.get(choice.network)
        asset = network.assets.get(choice.asset) if network else None
        uri = network.payment_uri(choice.address, asset, amount) if network and asset else None
        expires_at = quote.expires_at
        if one_off := choice.one_off:
            serves = one_off.terms == terms_of(payment, one_off.network, quote)
            if one_off.network == choice.network:
                is_outdated = amount and not serves
                expires_at = min(
                    expires_at, payment.event_at if is_outdated else one_off.expires_at
                )
            elif isinstance(other := self.catalog.get(one_off.network), PerQuoteNetwork):
                uri = other.joined_uri(uri, one_off.address) if uri and amount and serves else uri
        if tagged and tagged.reference and asset and isinstance(network, SharedNetwork):
            uri = network.referring_uri(choice.address, asset, amount, tagged.reference)
        return QuoteObject(
            network=choice.network,
            asset=choice.asset,
            address=choice.address,
            amount=plain(amount),
            rate=plain(quote.rate),
            uri=uri,
            expires_at=expires_at,
            exact=tagged is not None,
            reference=tagged.reference if tagged else None,
        )


def _payee(payment: Payment) -> PayeeObject | None:
    if (payee := payment.payee) is None:
        return None
    fee, status = amount_text(payee.fee, payment.currency), payment.payee_status
    return PayeeObject(payee.name, payee.city, payee.country, fee, status or "waiting")


def _deposit(deposit: Deposit, tip_height: int) -> DepositObject:
    return DepositObject(
        id=deposit.id,
        network=deposit.network,
        asset=deposit.asset,
        amount=plain(deposit.amount),
        tx_hash=deposit.tx_hash,
        sender=deposit.sender,
        block_hash=deposit.block_hash if deposit.is_in_a_block else None,
        block_height=deposit.block_height if deposit.is_in_a_block else None,
        confirmations=deposit.confirmations(tip_height),
        required_confirmations=deposit.required_confirmations,
        late=deposit.late,
        dust=deposit.is_dust,
        asset_switched_off=deposit.excluded == "asset_switched_off",
        status=deposit.status,
        final=deposit.final,
        screening=deposit.screening,
    )


def show_screening(screening: Screening) -> ScreeningObject:
    return ScreeningObject(
        id=screening.id,
        status=screening.status,
        deposit_ids=list(screening.covers)[-MAX_DEPOSITS_SHOWN:],
        senders=screening.senders,
        has_unknown_sender=screening.has_unknown_sender,
        amount_in_usd=amount_text(screening.usd, "USD"),
        opened_at=screening.opened_at,
        deadline=screening.deadline,
        at_deadline=screening.at_deadline,
        resolved_at=screening.resolved_at,
        resolved_by=screening.resolved_by,
        note=screening.note,
    )
