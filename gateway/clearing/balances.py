"""A store's money, by network and asset."""

from collections import defaultdict
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct

from gateway.clearing.payouts.checks import frozen_networks, reserved_by
from gateway.clearing.sending import signers
from gateway.core.money import ZERO, plain
from gateway.infra.db.unit import Unit
from gateway.ledger.reading import balances
from gateway.networks.catalog import Catalog
from gateway.stores.stores import Store

Signed = Annotated[str, Meta(pattern=r"^-?[0-9]+(\.[0-9]+)?$", examples=["19.99"])]


class BalanceObject(Struct):
    id: str
    livemode: bool
    network: str
    asset: str
    unswept: Annotated[Signed, Meta(description="Confirmed, and still at deposit addresses.")]
    converter: Annotated[Signed, Meta(description="Swept, and still to be swapped.")]
    cold_wallet: Annotated[Signed, Meta(description="What has reached it through the gateway.")]
    provider: Annotated[Signed, Meta(description="Swept to a provider, and not paid out by it.")]
    hot_wallet: Signed
    gas_wallet: Signed
    reserved: Annotated[Signed, Meta(description="For refunds and payouts under way.")]
    hot_wallet_address: str | None
    gas_wallet_address: str | None
    payouts_frozen: bool


async def describe_balances(unit: Unit, store: Store, catalog: Catalog) -> list[BalanceObject]:
    """For each asset of the networks that it has a wallet on, and for whatever else it holds."""
    books = await balances(unit, store.id)
    reserved = defaultdict[tuple[str, str], Decimal](Decimal)
    for each in await reserved_by(unit, store.id):
        reserved[each.network, each.asset] += each.amount
    gas, hot = [await signers.signer_of(unit, store.id, purpose) for purpose in signers.PURPOSES]
    frozen = await frozen_networks(unit, store.id)
    taken = {name for wallet in store.wallets for name in wallet.confirmed_on if name in catalog}
    places = {(name, symbol) for name in taken for symbol in catalog[name].assets} | books.keys()
    described = []
    for name, symbol in sorted(places):
        accounts = books.get((name, symbol), defaultdict(lambda: ZERO))
        is_swept = name in catalog and catalog[name].is_swept
        described.append(
            BalanceObject(
                id=f"{name}:{symbol}",
                livemode=store.livemode,
                network=name,
                asset=symbol,
                unswept=plain(accounts["unswept"]),
                converter=plain(accounts["converter"]),
                cold_wallet=plain(accounts["cold_wallet"]),
                provider=plain(accounts["provider"]),
                hot_wallet=plain(accounts["hot_wallet"]),
                gas_wallet=plain(accounts["gas_wallet"]),
                reserved=plain(reserved[name, symbol]),
                hot_wallet_address=(hot.address or None) if hot and is_swept else None,
                gas_wallet_address=gas.address if gas and is_swept else None,
                payouts_frozen=name in frozen,
            )
        )
    return described
