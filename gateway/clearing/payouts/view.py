"""The refund and payout objects, as the API and the webhooks show them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_tip
from gateway.clearing.payouts import checks, outputs, own_wallet
from gateway.clearing.payouts.model import (
    AWAITING_WALLET,
    SETTLING,
    Kind,
    Payout,
    PayoutState,
    Wallet,
)
from gateway.clearing.sending import sendings
from gateway.core import clock
from gateway.core.money import plain
from gateway.core.validation import convert
from gateway.flows import flows
from gateway.flows.model import SUCCESS, Flow
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.payments.follow_ups.refunds import load_refundable
from gateway.payments.records.view import Amount, amount_text


class PayoutObject(Struct):
    id: str
    kind: Kind
    livemode: bool
    reference_id: Annotated[str | None, Meta(description="The payment that a refund is for.")]
    network: str
    asset: str
    amount: Annotated[Amount, Meta(description="What was asked for, or what your wallet paid.")]
    asked_amount: Annotated[Amount | None, Meta(description="If your wallet paid another amount.")]
    amount_in_usd: Amount | None
    address: str | None
    paid_from: Wallet
    state: PayoutState
    reorged: Annotated[bool, Meta(description="It had succeeded, and is now not confirmed.")]
    sequence: int
    failure_code: str | None
    detail: Annotated[str | None, Meta(description="What it waits for, or why it failed.")]
    uri: Annotated[str | None, Meta(description="For your wallet, while it is to pay this.")]
    tx_hash: str | None
    note: str | None
    requested_by: str
    approved_by: str | None
    created_at: datetime
    claim_url: Annotated[
        str | None, Meta(description="Where the payer gives an address. It is shown only once.")
    ] = None

    @property
    def summary(self) -> str:
        to = f" to {self.address}" if self.address else ""
        return f"{self.kind} {self.id} of {self.amount} {self.asset} on {self.network}{to}"


async def show(unit: Unit, catalog: Catalog, payouts: Sequence[Payout]) -> list[PayoutObject]:
    found = await flows.load(unit, [key for each in payouts for key in (each.id, each.sending_id)])
    return [
        await show_one(unit, catalog, each, found[each.id], found.get(each.sending_id))
        for each in payouts
    ]


async def show_one(
    unit: Unit, catalog: Catalog, payout: Payout, flow: Flow, sending: Flow | None
) -> PayoutObject:
    state: PayoutState = convert(flow.state, PayoutState)  # type: ignore[arg-type]
    detail, uri = flow.note, None
    is_reorged = state == SUCCESS and sending is not None and sending.state != SUCCESS
    if sending and (is_reorged or state in (AWAITING_WALLET, SETTLING)):
        detail, network = sending.note, catalog.get(payout.network)
        is_unpaid = sending.state == sendings.AWAITED and not sending.data.get("tx_hash")
        asset = network.assets.get(payout.asset) if network else None
        if is_unpaid and network and asset and payout.address and state != SETTLING:
            if reason := await _why_not_to_pay(unit, network, payout, sending):
                detail = reason
            else:
                uri = network.payment_uri(payout.address, asset, payout.amount)
    return PayoutObject(
        id=payout.id,
        kind=payout.kind,
        livemode=flow.livemode,
        reference_id=payout.payment_id,
        network=payout.network,
        asset=payout.asset,
        amount=plain(payout.amount),
        asked_amount=None if payout.asked_amount is None else plain(payout.asked_amount),
        amount_in_usd=None if payout.usd is None else amount_text(payout.usd, "USD"),
        address=payout.address,
        paid_from="own_wallet" if payout.is_from_own_wallet else "hot_wallet",
        state=state,
        reorged=is_reorged,
        sequence=flow.version,
        failure_code=flow.failure_code,
        detail=detail,
        uri=uri,
        tx_hash=sending.data.get("tx_hash") if sending else None,
        note=payout.note,
        requested_by=payout.requested_by,
        approved_by=payout.approved_by,
        created_at=flow.created_at,
    )


async def _why_not_to_pay(
    unit: Unit, network: Network, payout: Payout, awaiting: Flow
) -> str | None:
    """It goes by the facts themselves, which the worker may not have taken up yet."""
    if payout.network in await own_wallet.freezes_of(unit, payout.store_id):
        return "Do not pay it yet: it may have been paid before the restore. See Balances."
    sending = await sendings.load(unit, awaiting.id)
    found = await outputs.at_address(unit, sending)
    if output := found.paying(sending, awaiting):
        return f"Do not pay it: {output.tx_hash} pays that amount to that address."
    for output in found.spare_since(sending):
        if output.sender_key in found.strangers:
            return (
                f"Do not pay it again: {output.tx_hash} pays that amount to that address, from "
                f"{output.sender_key}, which is not yet known as your wallet. If it is yours, "
                f"record it as paid. If not, cancel this {payout.kind} and ask for it again."
            )
    if cause := network.why_unpayable(str(payout.address), payout.amount, clock.now()):
        return f"It cannot be paid: {cause}. If you paid it in time, record it. If not, cancel it."
    if is_lagging(network, await load_tip(unit, network.name), clock.now()):
        return f"Do not pay it yet: {network.title} is not up to date, so it may have been paid."
    if payout.is_open and await checks.lacks_authority(unit, payout):
        return f"Do not pay it. {checks.lost_authority(payout)}"
    if payout.payment_id:
        money = await load_refundable(unit, payout.store_id, payout.payment_id)
        if money.left[payout.network, payout.asset] < 0:
            return "Do not pay it: the payment no longer has that much to refund."
    return None
