"""An owner's request to send what the gas and hot wallets hold to the cold wallet."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.sending import signers
from gateway.clearing.sending.funds import account_of
from gateway.clearing.sending.signers import Signer
from gateway.clearing.withdrawals import model
from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.money import parse_amount, plain, to_base_units
from gateway.flows import flows
from gateway.flows.model import Refuse
from gateway.infra.db.unit import Unit
from gateway.ledger.reading import balance
from gateway.networks.network import Asset, Network
from gateway.stores.stores import Store


class Share(Struct):
    """What one wallet has of one asset, or is to send of it."""

    signer: Signer
    asset: Asset
    amount: Decimal
    is_all: bool = True

    @property
    def key(self) -> str:
        return f"{self.signer.purpose}:{self.asset.symbol}"


def cold_wallet_on(store: Store, network: Network) -> str | None:
    for wallet in store.wallets if network.is_swept else ():
        if wallet.active and wallet.scope == network.scope and wallet.can_receive_on(network.name):
            return wallet.destination
    return None


async def shares_on(unit: Unit, store_id: str, network: Network) -> list[Share]:
    """By the books."""
    found = [await signers.signer_of(unit, store_id, purpose) for purpose in ("hot", "gas")]
    return [
        Share(signer, asset, amount)
        for signer in filter(None, found)
        for symbol, asset in network.assets.items()
        if (amount := await balance(unit, store_id, network.name, symbol, account_of(signer))) > 0
    ]


def part_of(share: Share, amount: Decimal) -> Share:
    asset = share.asset
    amount = parse_amount(amount, asset.decimals, asset.symbol)
    if amount > share.amount:
        raise Invalid("amount", f"is more than the wallet's {plain(share.amount)} {asset.symbol}")
    return Share(share.signer, asset, amount, is_all=amount == share.amount)


async def withdraw(
    unit: Unit, network: Network, shares: list[Share], recipient: str, now: datetime
) -> None:
    for share in shares:
        signer, asset = share.signer, share.asset
        units = None if share.is_all else to_base_units(share.amount, asset.decimals)
        order = model.Order(
            network=network.name, asset=asset.symbol, units=units, recipient=recipient
        )
        is_leaving = await model.is_leaving(unit, signer.id, network.name, asset.symbol)
        if is_leaving or not await model.open_withdrawal(unit, signer, order, now):
            detail = f"{asset.symbol} is already being sent from the {signer.purpose} wallet."
            raise Conflict("already_under_way", detail)


async def call_off(
    unit: Unit, store_id: str, withdrawal_id: str, now: datetime
) -> model.Withdrawal:
    asked = await model.find_withdrawal(unit, store_id, withdrawal_id)
    if asked is None or asked.recipient is None:
        raise NotFound("withdrawal")
    if not await _end_unsigned(unit, [asked.id], "It was called off.", now):
        raise Conflict("already_sent", "It no longer waits to be signed.")
    return asked


async def call_off_after_restore(unit: Unit, now: datetime) -> None:
    ids = await unit.column(
        str, "SELECT id FROM withdrawal WHERE is_open AND recipient IS NOT NULL"
    )
    note = "A restore called it off, as it may have been sent since the backup."
    await _end_unsigned(unit, ids, note, now)


async def _end_unsigned(unit: Unit, ids: list[str], note: str, now: datetime) -> list[str]:
    ended = []
    for flow in (await flows.lock(unit, ids)).values():
        if flow.state == model.REQUESTED and flow.commitment == "none":
            await flows.move(unit, flow, Refuse("cancelled", note), now)
            ended.append(flow.id)
    await model.close_withdrawals(unit, ended)
    return ended
