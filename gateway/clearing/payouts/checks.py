"""What a payout has to pass before anything is reserved for it."""

from collections import defaultdict
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gateway.clearing.payouts import hot_wallet
from gateway.clearing.payouts.model import Payout, Wallet, lock_reserving
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, Unavailable
from gateway.core.money import ZERO, from_base_units, plain, round_up, to_base_units
from gateway.infra.db.unit import Unit
from gateway.ledger.reading import PRESENT_BALANCES
from gateway.networks.catalog import Catalog
from gateway.networks.network import Asset, Network, Payee
from gateway.networks.shared import SharedNetwork
from gateway.rates.model import LatestPrice
from gateway.stores.authority import workers_of
from gateway.stores.stores import Store

# The least that a payee's invoice has to leave the merchant.
TIME_TO_PAY = timedelta(minutes=5)

_RESERVED = """
    SELECT payout.network, payout.asset, is_from_own_wallet, sum(amount) AS amount,
           coalesce(sum(usd) FILTER (WHERE sending.id IS NULL), 0) AS unsigned_usd
    FROM (
        SELECT id, network, asset, is_from_own_wallet, amount, usd FROM payout
        WHERE store_id = %(store_id)s AND is_open
        UNION ALL
        -- Paid, until a deep reorg took its block.
        SELECT payout.id, payout.network, payout.asset, is_from_own_wallet, amount, usd
        FROM sending JOIN payout ON payout.id = payout_id
        WHERE sending.store_id = %(store_id)s AND block_height IS NULL AND tx_hash IS NOT NULL
          AND NOT is_open
    ) AS payout
    LEFT JOIN sending ON payout_id = payout.id
    WHERE block_height IS NULL
    GROUP BY 1, 2, 3
"""
_HOT_WALLET = """
    SELECT id FROM signer WHERE store_id = %(store_id)s AND purpose = 'hot' AND retired_at IS NULL
"""
_FROZEN = f"""
    SELECT network FROM signer_state WHERE signer_id = ({_HOT_WALLET}) AND frozen IS NOT NULL
    UNION ALL
    SELECT network FROM wallet_freeze WHERE store_id = %(store_id)s
"""


class Reserved(Struct):
    """Of the payouts that are open and not yet booked."""

    network: str
    asset: str
    is_from_own_wallet: bool
    amount: Decimal
    unsigned_usd: Decimal


class Standing(Struct):
    """What a payout is held against."""

    reserved: list[Reserved]
    # By asset, in the wallet that it would leave from.
    booked: dict[str, Decimal]
    is_frozen: bool
    hot_wallet_address: str | None
    usual_fee_units: int
    limits: hot_wallet.Limits | None
    signed_today_usd: Decimal


class Reservation(NamedTuple):
    payout: Payout
    network: Network
    # What it takes of the daily limit.
    usd: Decimal


def network_and_asset(
    catalog: Catalog, store: Store, network_name: str, symbol: str
) -> tuple[Network, Asset]:
    network = catalog.named(network_name)
    if network.livemode != store.livemode:
        raise Invalid("network", f"is not a {'live' if store.livemode else 'test'} network")
    if (asset := network.assets.get(symbol.strip().upper())) is None:
        raise Invalid("asset", f"must be one of: {', '.join(network.assets)}")
    return network, asset


async def is_for_own_wallet(
    unit: Unit, store: Store, network: Network, wanted: Wallet | None
) -> bool:
    if wanted == "hot_wallet" and not network.is_swept:
        raise Invalid("paid_from", f"there is no hot wallet on {network.title}")
    if wanted == "own_wallet" or not network.is_swept:
        return True
    has_hot_wallet = await unit.execute(_HOT_WALLET, store_id=store.id)
    if wanted and not has_hot_wallet:
        detail = "The store has no hot wallet. An owner can set one up under Settings."
        raise Conflict("no_hot_wallet", detail)
    return not has_hot_wallet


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
        SELECT FROM wallet
        WHERE (%(is_shared)s OR role = 'converter') AND scope = %(scope)s AND watched_as = %(key)s
        UNION ALL
        SELECT FROM signer WHERE address = %(address)s
        """,
        scope=network.scope,
        key=payee.match_key,
        is_shared=isinstance(network, SharedNetwork),
        address=payee.address,
    ):
        raise Invalid("address", "is one of this gateway's own, and not a payee's")
    return payee


async def refuse_own_wallet(unit: Unit, store_id: str, network: Network, payee: Payee) -> None:
    """The books would lose money that has stayed where it was."""
    sql = """
        SELECT FROM wallet
        WHERE store_id = %(id)s AND scope = %(scope)s AND watched_as = %(key)s AND role = 'cold'
    """
    if await unit.execute(sql, id=store_id, scope=network.scope, key=payee.match_key):
        raise Invalid("address", "is the store's own wallet, which is to pay it")


def check_payable(network: Network, address: str, amount: Decimal) -> None:
    if cause := network.why_unpayable(address, amount, clock.now() + TIME_TO_PAY):
        raise Invalid("address", cause)


async def reserved_by(unit: Unit, store_id: str) -> list[Reserved]:
    return await unit.rows(Reserved, _RESERVED, store_id=store_id)


async def frozen_networks(unit: Unit, store_id: str) -> set[str]:
    return set(await unit.column(str, _FROZEN, store_id=store_id))


async def reserve(unit: Unit, reservation: Reservation) -> None:
    """A store's new payouts take turns, from their check to their commit. Those that share a
    commit take one turn, and one that does not fit is then run again, to be told why."""
    if unit.may_go_without_locks:
        unit.check_at_commit(_check_in_turn, reservation)
    else:
        await unit.flush()
        await _check_in_turn(unit, [reservation])


async def _check_in_turn(unit: Unit, reservations: list[Reservation]) -> None:
    by_store = defaultdict(list)
    for each in reservations:
        by_store[each.payout.store_id].append(each)
    for store_id in sorted(by_store):
        await lock_reserving(unit, store_id)
        standings: dict[tuple[str, bool], Standing] = {}
        taken: list[Reserved] = []
        for payout, network, usd in by_store[store_id]:
            is_own = payout.is_from_own_wallet
            if (wallet := (network.name, is_own)) not in standings:
                standings[wallet] = await _standing_of(unit, payout, network)
            standing = replace(standings[wallet], reserved=standings[wallet].reserved + taken)
            _check_balance(standing, payout, network)
            if not is_own:
                _check_daily_limit(standing, usd)
            taken.append(Reserved(network.name, payout.asset, is_own, payout.amount, usd))


# What is unswept is the merchant's too, and may be too little ever to be worth a sweep. A coin that
# was swapped is still owed back as that coin, with the pool's part of it.
_MERCHANTS = ["cold_wallet", "unswept", "provider", "converter", "swaps", "swap_fees"]


async def _standing_of(unit: Unit, payout: Payout, network: Network) -> Standing:
    """One statement, so a payout that is signed or booked meanwhile counts exactly once."""
    (standing,) = await unit.rows(
        Standing,
        f"""
        SELECT ARRAY(SELECT reserved FROM ({_RESERVED}) AS reserved) AS reserved,
               (
                   SELECT coalesce(json_object_agg(asset, amount), '{{}}')
                   FROM (
                       SELECT asset, sum(amount) AS amount FROM ({PRESENT_BALANCES}) AS balance
                       WHERE network = %(network)s AND account = ANY(%(accounts)s)
                         AND (account <> 'swaps' OR amount > 0)
                       GROUP BY asset
                   ) AS total
               ) AS booked,
               %(network)s IN ({_FROZEN}) AS is_frozen,
               (SELECT address FROM signer WHERE id = ({_HOT_WALLET})) AS hot_wallet_address,
               (
                   SELECT coalesce(max(usual_fee_units), 0) FROM signer_state
                   WHERE signer_id = ({_HOT_WALLET}) AND network = %(network)s
               ) AS usual_fee_units,
               (SELECT payout_limit FROM payout_limit WHERE store_id = %(store_id)s) AS limits,
               ({hot_wallet.SIGNED_USD}) AS signed_today_usd
        """,
        store_id=payout.store_id,
        network=network.name,
        accounts=_MERCHANTS if payout.is_from_own_wallet else ["hot_wallet"],
        since=clock.now() - hot_wallet.DAY,
    )
    return standing


def _check_balance(standing: Standing, payout: Payout, network: Network) -> None:
    asset, coin = network.assets[payout.asset], network.coin.symbol
    if to_base_units(payout.amount, asset.decimals) < asset.least_units:
        raise Invalid("amount", f"is too small for {network.title}'s nodes to pass on")
    if standing.is_frozen:
        raise Conflict("payouts_frozen", f"Payouts on {network.title} are frozen. See Balances.")
    wallet = network.name, payout.is_from_own_wallet
    reserved = [r for r in standing.reserved if (r.network, r.is_from_own_wallet) == wallet]

    def available(symbol: str) -> Decimal:
        taken = sum(each.amount for each in reserved if each.asset == symbol)
        return standing.booked.get(symbol, ZERO) - taken

    where = f"on {network.title}"
    has = f"has {plain(max(available(payout.asset), ZERO))} {payout.asset} available {where}"
    lacking = {payout.asset: payout.amount - available(payout.asset)}
    if payout.is_from_own_wallet:
        if lacking[payout.asset] > 0:
            raise Conflict("insufficient_balance", f"By the books, your wallet {has}.")
        return
    if lacking[payout.asset] <= 0:
        has = f"would have too little {coin} {where} to pay the fee with"
    fee = from_base_units(standing.usual_fee_units, network.coin.decimals)
    lacking[coin] = lacking.get(coin, -available(coin)) + fee
    needed = [f"{plain(round_up(n, 6))} {symbol}" for symbol, n in lacking.items() if n > 0]
    if lacking[coin] == 0 or (lacking[coin] > 0 and not fee):
        needed.append(f"some {coin} for the fee")
    if needed:
        to = standing.hot_wallet_address or "its address under Balances"
        way_on = f"Send {' and '.join(needed)} to {to}, or pay from your own wallet."
        raise Conflict("insufficient_balance", f"The hot wallet {has}. {way_on}")


def _check_daily_limit(standing: Standing, usd: Decimal) -> None:
    """An early answer. The limit binds when a payout is signed."""
    limits = standing.limits
    used = standing.signed_today_usd
    used += sum(each.unsigned_usd for each in standing.reserved if not each.is_from_own_wallet)
    if limits and used + usd > limits.daily_usd:
        left = plain(max(limits.daily_usd - used, ZERO))
        detail = f"It is worth {usd} USD, and {left} USD is left of the daily limit."
        raise Conflict("daily_limit", detail)


def usd_value(price: LatestPrice | None, payout: Payout, max_age: timedelta) -> Decimal | None:
    if price and clock.now() - price.checked_at <= max_age:
        return round_up(payout.amount * price.usd, 2)
    if not payout.is_from_own_wallet:
        raise Unavailable("no_rate", f"{payout.asset} has no price to hold against the limits.", 30)
    return None


async def needs_approval(unit: Unit, payout: Payout) -> bool:
    """A payer's address is in no address book, so a refund goes by its worth alone."""
    return not await unit.execute(
        """
        SELECT FROM payout_limit
        WHERE store_id = %(store_id)s AND %(usd)s <= approval_above_usd AND (
            %(is_refund)s OR EXISTS (
                SELECT FROM payee
                WHERE store_id = %(store_id)s AND network = %(network)s AND address = %(address)s
            )
        )
        """,
        store_id=payout.store_id,
        usd=payout.usd,
        is_refund=payout.kind == "refund",
        network=payout.network,
        address=payout.address,
    )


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
