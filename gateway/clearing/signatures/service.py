"""Offers a payment for signing, and takes the payer's authorization."""

from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from gateway.chain.authorizations import register
from gateway.clearing.sending.signing import attempts_of
from gateway.clearing.signatures import model
from gateway.clearing.signatures.gas_budget import OVER_DAILY_CAP
from gateway.clearing.signatures.model import Submission
from gateway.clearing.signatures.offers import (
    Offer,
    offer_for,
    require_fit,
    signable_assets,
    wallet_to_pay,
)
from gateway.core import clock
from gateway.core.errors import Conflict, Unavailable
from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import FAILED, Flow
from gateway.infra.db.database import Database
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.net.outbound import HttpClient
from gateway.networks.authorization import Authorization, Flaw, authorization_id
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from gateway.networks.treasury import SweptNetwork
from gateway.payments.records.loading import Dossier, load_dossiers, lock_dossiers
from gateway.payments.rules.aggregator import refuse_unless_payable
from gateway.payments.rules.model import Payment, Quote
from gateway.payments.rules.quoting import quote_in_force, still_owed
from gateway.payments.service import Payments
from gateway.stores.stores import Store, load_store

FLAWS: dict[Flaw, str] = {
    "already_used": "It has been used or cancelled.",
    "insufficient_funds": "The payer holds too little of the token.",
    "invalid_signature": "The token does not take it. Its signature may be wrong.",
    "not_yet_valid": "It is not valid yet by the chain's clock. Try again after the next block.",
}
NOT_OFFERED = "not_offered", "The payment cannot be paid by signature with that token."
_UNDER_WAY = "deposit_confirming", "All that is owed is on its way."
# Why else a store does not send one is its own business.
_STORES_OWN = ("over_gas_cap", OVER_DAILY_CAP, "no_gas", "over_ceiling")


class Outcome(Struct):
    """As the payer is told it."""

    # None once the token has logged the transfer in a block, which a reorg can still undo.
    code: str | None
    message: str = ""
    tx_hash: str = ""

    @property
    def is_pending(self) -> bool:
        return self.code == "settlement_pending"


class Signatures:
    def __init__(self, database: Database, payments: Payments) -> None:
        self._database = database
        self._payments = payments

    async def offers(self, unit: Unit, store: Store, payment_id: str, now: datetime) -> list[Offer]:
        """Locks their prices. What a payer has chosen on the checkout stays as it is."""
        (dossier,) = (await load_dossiers(unit, [payment_id])).dossiers
        payment, prices = dossier.payment, self._payments.offers
        offers: list[Offer] = []
        quotes: dict[str, Quote] = {}
        for network in await prices.open_networks(unit, store, now):
            wallet = wallet_to_pay(store, network, wallet_id_of(dossier, network))
            for symbol in signable_assets(store, payment, network):
                with suppress(Unavailable):
                    quote = await prices.quote_for(unit, payment, network, symbol, now)
                    quote = quotes.get(symbol, quote)
                    if wallet and (offer := offer_for(store, payment, network, wallet, quote)):
                        quotes[symbol] = quote
                        offers.append(offer)
        if new := tuple(each for each in quotes.values() if each not in payment.quotes):
            await self._payments.lock_prices(unit, payment, new, now)
        return offers

    async def offer_as_chosen(self, unit: Unit, store: Store, payment: Payment) -> Offer | None:
        """For the network and the asset that the checkout shows."""
        if (choice := payment.choice) is None or not store.takes_signatures:
            return None
        network = self._payments.offers.catalog.get(choice.network)
        quote = payment.latest_quote(choice.asset)
        if not network or not quote or choice.asset not in network.signable:
            return None
        (dossier,) = (await load_dossiers(unit, [payment.id])).dossiers
        wallet = wallet_to_pay(store, network, wallet_id_of(dossier, network))
        return offer_for(store, payment, network, wallet, quote) if wallet else None

    async def accept(self, payment_id: str, network: SweptNetwork, signed: Authorization) -> str:
        """Returns the id of its submission, which for a repeat is the first one's.

        Raises `Conflict` if it will not do, and then nothing has been kept of it.
        """
        async with self._database.unit() as unit:
            (dossier,) = (await load_dossiers(unit, [payment_id])).dossiers
            if earlier := await self._check(unit, dossier, network, signed):
                return earlier
        # Before it is registered, or one that paid someone else's order could be claimed.
        flaw = await _flaw_of(network, signed)

        async def keep(unit: Unit) -> str:
            (dossier,) = (await lock_dossiers(unit, [payment_id])).dossiers
            if earlier := await self._check(unit, dossier, network, signed):
                return earlier
            if flaw:
                raise Conflict(flaw, FLAWS[flaw])
            return await self._open(unit, dossier, network, signed)

        return await self._database.run(keep)

    async def outcome(self, submission_id: str) -> Outcome:
        async with self._database.unit() as unit:
            submission = await model.load(unit, submission_id)
            (flow,) = (await flows.load(unit, [submission_id])).values()
            if tx_hash := await model.mined_in(unit, submission):
                return Outcome(None, tx_hash=tx_hash)
            attempts = await attempts_of(unit, submission.sending_id) if submission.sent_at else []
        tx_hash = attempts[0].hash if attempts else ""
        if flow.state != FAILED:
            return Outcome("settlement_pending", "It is under way. Do not sign again.", tx_hash)
        if flow.failure_code in _STORES_OWN:
            return Outcome("gas_unavailable", "The store cannot pay its gas just now.")
        return Outcome(flow.failure_code, flow.note or "", tx_hash)

    async def _check(
        self, unit: Unit, dossier: Dossier, network: Network, signed: Authorization
    ) -> str | None:
        """The submission that has it already, if one does."""
        payment, now, key = dossier.payment, clock.now(), _id_of(network, signed)
        earlier = await model.of_payment(unit, payment.id)
        same = [each for each in earlier if each.authorization_id == key]
        if same and (same[-1].is_open or await model.mined_in(unit, same[-1])):
            return same[-1].id
        refuse_unless_payable(payment, now)
        if not still_owed(payment) or any(each.is_open for each in earlier):
            raise Conflict(*_UNDER_WAY)
        store = await load_store(unit, payment.store_id)
        wallet = wallet_to_pay(store, network, wallet_id_of(dossier, network))
        if not wallet or signed.asset not in signable_assets(store, payment, network):
            raise Conflict(*NOT_OFFERED)
        quote = await self._payments.offers.quote_for(unit, payment, network, signed.asset, now)
        if (offer := offer_for(store, payment, network, wallet, quote)) is None:
            raise Conflict(*NOT_OFFERED)
        require_fit(offer, signed, network, now)
        return None

    async def _open(
        self, unit: Unit, dossier: Dossier, network: Network, signed: Authorization
    ) -> str:
        payment, now = dossier.payment, clock.now()
        store, choice = await load_store(unit, payment.store_id), payment.choice
        is_chosen = choice and (choice.network, choice.asset) == (network.name, signed.asset)
        if not is_chosen or not quote_in_force(payment, signed.asset, now):
            await self._payments.quote(unit, store, payment.id, network.name, signed.asset, now)
            await unit.flush()
            (dossier,) = (await load_dossiers(unit, [payment.id])).dossiers
        (address,) = [each for each in dossier.addresses if each.scope == network.scope]
        wallet = wallet_to_pay(store, network, address.wallet_id)
        if wallet is None or network.match_key_of(wallet.destination) != signed.recipient:
            raise LostRace("the cold wallet has changed")
        registered = register.Registered(
            _id_of(network, signed),
            network.name,
            payment.id,
            address.match_key,
            network.assets[signed.asset].key,
            signed.payer,
            signed.nonce,
            datetime.fromtimestamp(signed.valid_before, UTC),
        )
        if not await register.register(unit, registered):
            raise Conflict("already_used", FLAWS["already_used"])
        submission = Submission(
            id=new_id("sig", now),
            store_id=store.id,
            payment_id=payment.id,
            network=network.name,
            authorization_id=registered.id,
            payer=signed.payer,
            signed=signed,
            created_at=now,
        )
        await model.add(unit, submission)
        flow = Flow(
            id=submission.id,
            kind=model.KIND,
            lane=network.name,
            store_id=store.id,
            livemode=store.livemode,
            payment_id=payment.id,
            data={"network": network.name, "asset": signed.asset, "payer": signed.payer},
            state=model.RECEIVED,
            created_at=now,
            changed_at=now,
        )
        flows.start(unit, flow)
        return submission.id


def wallet_id_of(dossier: Dossier, network: Network) -> str | None:
    return next((e.wallet_id for e in dossier.addresses if e.scope == network.scope), None)


def _id_of(network: Network, signed: Authorization) -> str:
    asset_key = network.assets[signed.asset].key
    return authorization_id(network.chain_key, asset_key, signed.payer, signed.nonce)


async def _flaw_of(network: SweptNetwork, signed: Authorization) -> Flaw | None:
    try:
        async with HttpClient() as client:
            return await network.treasury(client).flaw_of(signed)
    except NodeError:
        detail = f"No node of {network.name} answers just now. Nothing was sent."
        raise Unavailable("network_unavailable", detail, 10) from None
