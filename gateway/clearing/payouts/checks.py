"""What a payout has to pass before anything is reserved for it."""

from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.payouts import hot_wallet, own_wallet
from gateway.clearing.payouts.model import Payout
from gateway.clearing.sending import signers
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, Unavailable
from gateway.core.money import ZERO, from_base_units, plain, round_up, to_base_units
from gateway.infra.database import Unit
from gateway.ledger.model import Account
from gateway.ledger.reading import balance
from gateway.networks.catalog import Catalog
from gateway.networks.network import Asset, Network, Payee
from gateway.rates.book import latest_price
from gateway.stores.authority import workers_of
from gateway.stores.stores import Store


class Reserved(Struct):
    """Of the payouts that are open and not yet booked."""

    network: str
    asset: str
    amount: Decimal
    unsigned_usd: Decimal


def network_and_asset(
    catalog: Catalog, store: Store, network_name: str, symbol: str
) -> tuple[Network, Asset]:
    network = catalog.named(network_name)
    if network.livemode != store.livemode:
        raise Invalid("network", f"is not a {'live' if store.livemode else 'test'} network")
    if (asset := network.assets.get(symbol.strip().upper())) is None:
        raise Invalid("asset", f"must be one of: {', '.join(network.assets)}")
    return network, asset


async def read_payee(unit: Unit, catalog: Catalog, network: Network, text: str) -> Payee:
    payee = network.read_payee(text)
    for other in catalog.values():
        for asset in other.assets.values():
            if asset.contract and asset.key == payee.match_key:
                where = f"{asset.symbol} on {other.title}"
                raise Invalid("address", f"is the contract of {where}, not a wallet")
    if await unit.execute(
        """
        SELECT FROM deposit_address WHERE scope = %(scope)s AND match_key = %(key)s
        UNION ALL
        SELECT FROM signer WHERE address = %(address)s
        """,
        scope=network.scope,
        key=payee.match_key,
        address=payee.address,
    ):
        raise Invalid("address", "is one of this gateway's own, and not a payee's")
    return payee


async def reserved_by(unit: Unit, store_id: str) -> list[Reserved]:
    return await unit.rows(
        Reserved,
        """
        SELECT payout.network, payout.asset, sum(amount) AS amount,
               coalesce(sum(usd) FILTER (WHERE sending.id IS NULL), 0) AS unsigned_usd
        FROM (
            SELECT * FROM payout WHERE store_id = %(id)s AND is_open
            UNION ALL
            -- Paid, until a deep reorg took its block.
            SELECT payout.* FROM sending JOIN payout ON payout.id = payout_id
            WHERE sending.store_id = %(id)s AND block_height IS NULL AND tx_hash IS NOT NULL
              AND NOT is_open
        ) AS payout
        LEFT JOIN sending ON payout_id = payout.id
        WHERE block_height IS NULL
        GROUP BY 1, 2
        """,
        id=store_id,
    )


async def frozen_networks(unit: Unit, store_id: str) -> set[str]:
    hot = await signers.signer_of(unit, store_id, "hot")
    states = await signers.frozen_states(unit, hot.id) if hot else []
    return {*(each.network for each in states), *await own_wallet.freezes_of(unit, store_id)}


async def check_balance(unit: Unit, payout: Payout, network: Network) -> None:
    """The caller holds the lock on the store's spending."""
    store_id, asset, coin = payout.store_id, network.assets[payout.asset], network.coin.symbol
    if to_base_units(payout.amount, asset.decimals) < asset.least_units:
        raise Invalid("amount", f"is too small for {network.title}'s nodes to pass on")
    fee = await _usual_fee(unit, store_id, network) if network.is_swept else ZERO
    if network.name in await frozen_networks(unit, store_id):
        raise Conflict("payouts_frozen", f"Payouts on {network.title} are frozen. See Balances.")
    # Read first: a payout that is booked in between then counts twice, and not never.
    reserved = {(r.network, r.asset): r.amount for r in await reserved_by(unit, store_id)}
    account: Account = "hot_wallet" if network.is_swept else "cold_wallet"

    async def available(symbol: str) -> Decimal:
        booked = await balance(unit, store_id, network.name, symbol, account)
        return max(booked - reserved.get((network.name, symbol), ZERO), ZERO)

    wallet = "The hot wallet" if network.is_swept else "By the books, your wallet"
    if (left := await available(payout.asset)) < payout.amount:
        detail = f"{wallet} has {plain(left)} {payout.asset} available on {network.title}."
        raise Conflict("insufficient_balance", detail)
    spent_coin = payout.amount if payout.asset == coin else ZERO
    if network.is_swept and await available(coin) <= spent_coin + fee:
        detail = f"{wallet} would have too little {coin} on {network.title} to pay the fee with."
        raise Conflict("insufficient_balance", detail)


async def check_daily_limit(unit: Unit, store_id: str, usd: Decimal, now: datetime) -> None:
    """An early answer. The limit binds when a payout is signed."""
    limits = await hot_wallet.limits_of(unit, store_id)
    waiting = sum(each.unsigned_usd for each in await reserved_by(unit, store_id))
    used = waiting + await hot_wallet.signed_today_usd(unit, store_id, now)
    if limits and used + usd > limits.daily_usd:
        left = plain(max(limits.daily_usd - used, ZERO))
        detail = f"It is worth {usd} USD, and {left} USD is left of the daily limit."
        raise Conflict("daily_limit", detail)


async def usd_value(
    unit: Unit, payout: Payout, network: Network, max_age: timedelta
) -> Decimal | None:
    price = await latest_price(unit, payout.asset)
    if price and clock.now() - price.checked_at <= max_age:
        return round_up(payout.amount * price.usd, 2)
    if network.is_swept:
        raise Unavailable("no_rate", f"{payout.asset} has no price to hold against the limits.", 30)
    return None


async def needs_approval(unit: Unit, payout: Payout) -> bool:
    """A payer's address is in no address book, so a refund goes by its worth alone."""
    limits = await hot_wallet.limits_of(unit, payout.store_id)
    if limits is None or payout.usd is None or payout.usd > limits.approval_above_usd:
        return True
    book = await hot_wallet.address_book(unit, payout.store_id)
    is_known = any((e.network, e.address) == (payout.network, payout.address) for e in book)
    return payout.kind == "payout" and not is_known


async def lacks_authority(unit: Unit, payout: Payout) -> bool:
    """A thief's claim links must not go on paying once their key or their role is taken away.

    An approval stands in for those who asked, for as long as the approver could give it.
    """
    workers = await workers_of(unit, payout.store_id)
    if payout.approved_by:
        return payout.approved_by not in [each.name for each in workers.values()]
    return not workers.keys() >= set(payout.requester_ids)


def lost_authority(payout: Payout) -> str:
    return f"Whoever {'approved' if payout.approved_by else 'asked for'} it may no longer do that."


async def _usual_fee(unit: Unit, store_id: str, network: Network) -> Decimal:
    if (signer := await signers.signer_of(unit, store_id, "hot")) is None:
        raise Conflict(
            "no_hot_wallet",
            f"On {network.title} it would leave from a hot wallet. An owner can set one up in "
            "the dashboard, under Settings.",
        )
    state = await signers.state_of(unit, signer.id, network.name)
    return from_base_units(state.usual_fee_units if state else 0, network.coin.decimals)
