"""What is unswept and why, and asking for a sweep."""

from decimal import Decimal

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog
from gateway.networks.families import SWEPT
from gateway.networks.network import Network
from gateway.payments.screening.holds import UNSWEEPABLE
from gateway.rates.book import latest_prices

_REASONS = {
    "sweeping": "A sweep is on its way.",
    "stuck": "It did not move when it was swept. A token may have frozen the address.",
    "screening": "Money at its address waits for screening, or for a decision on its follow-up.",
    "awaits_provider": "It can go only to your provider, which has not accepted it.",
    "not_configured": "It is no longer in the config. Put it back, or use tillwatch recover.",
    "waiting": "It waits for the next sweep.",
}


class Unswept(Struct):
    network: str
    asset: str
    amount: Decimal
    addresses: int
    code: str
    detail: str | None


class Move(Struct):
    amount: Decimal
    asset: str
    destination: str


class GasWallet(Struct):
    store_id: str
    address: str
    network: str
    balance: Decimal
    # A sweep is due, and it cannot pay for it.
    is_low: bool
    # How much that takes, by the node's estimate.
    shortage: str | None


async def unswept(unit: Unit, store_id: str, catalog: Catalog) -> list[Unswept]:
    found = await unit.rows(
        Unswept,
        f"""
        SELECT network, asset, sum(amount) AS amount, sum(addresses) AS addresses,
               coalesce(own.code, delay.code, 'waiting') AS code,
               CASE WHEN own.code IS NULL THEN detail END AS detail
        FROM (
            SELECT wallet_id, network, asset, sum(amount) AS amount, count(*) AS addresses,
                   CASE WHEN sweep_id IS NOT NULL THEN 'sweeping' WHEN is_stuck THEN 'stuck'
                        WHEN (payment_id, network) IN ({UNSWEEPABLE}) THEN 'screening'
                        WHEN is_held_back THEN 'awaits_provider'
                   END AS code
            FROM holding
            WHERE store_id = %(store_id)s
            GROUP BY wallet_id, network, asset, code
        ) AS own
        LEFT JOIN sweep_delay AS delay USING (wallet_id, network)
        GROUP BY 1, 2, 5, 6
        ORDER BY 1, 2, 5
        """,
        store_id=store_id,
    )
    prices = await latest_prices(unit, {each.asset for each in found})
    for each in found:
        if each.network not in catalog or each.asset not in catalog[each.network].assets:
            each.code, each.detail = "not_configured", None
        elif each.asset not in prices:
            each.code, each.detail = "no_rate", f"There is no price for {each.asset}."
        each.detail = each.detail or _REASONS[each.code]
    return found


async def request_sweep(unit: Unit, store_id: str, network: Network) -> int:
    """Returns how many holdings it covers. Those that are stuck are tried again."""
    if not network.is_swept:
        raise Invalid("network", f"money on {network.title} is in your wallet already")
    return await unit.execute(
        f"""
        UPDATE holding SET is_requested = true, is_new = true, is_stuck = false
        WHERE store_id = %(store_id)s AND network = %(network)s AND sweep_id IS NULL
          AND (payment_id, network) NOT IN ({UNSWEEPABLE})
          AND NOT is_held_back
        """,
        store_id=store_id,
        network=network.name,
    )


async def requested_moves(unit: Unit, store_id: str, network: Network) -> list[Move]:
    """Each address pays the wallet that the store had when it was issued."""
    return await unit.rows(
        Move,
        """
        SELECT sum(amount) AS amount, asset, destination
        FROM holding
        JOIN wallet ON wallet.id = wallet_id
        WHERE holding.store_id = %(store_id)s AND network = %(network)s
          AND is_requested AND sweep_id IS NULL
        GROUP BY destination, asset
        ORDER BY destination, asset
        """,
        store_id=store_id,
        network=network.name,
    )


async def gas_wallets(unit: Unit) -> list[GasWallet]:
    """Each store's, on each network where it has confirmed a wallet that is swept to."""
    return await unit.rows(
        GasWallet,
        """
        SELECT store_id, address, confirmed.network,
               coalesce(sum(DISTINCT booked.amount), 0) AS balance,
               bool_or(delay.code IS NOT DISTINCT FROM 'no_gas' AND EXISTS (
                   SELECT FROM holding
                   WHERE network = delay.network AND wallet_id = wallet.id AND sweep_id IS NULL
               )) AS is_low,
               min(delay.detail) FILTER (WHERE delay.code = 'no_gas') AS shortage
        FROM signer
        JOIN wallet USING (store_id)
        JOIN wallet_confirmation AS confirmed
          ON confirmed.wallet_id = coalesce(cold_wallet_id, wallet.id)
        LEFT JOIN sweep_delay AS delay
               ON (delay.wallet_id, delay.network) = (wallet.id, confirmed.network)
        LEFT JOIN LATERAL (
            SELECT amount FROM ledger_balance
            WHERE store_id = signer.store_id AND network = confirmed.network
              AND account = 'gas_wallet'
        ) AS booked ON true
        WHERE purpose = 'gas' AND scope = %(scope)s AND signer.retired_at IS NULL
        GROUP BY 1, 2, 3
        ORDER BY 1, 3
        """,
        scope=SWEPT.scope,
    )
