"""Books the moves to and between a store's wallets that the gateway did not sign."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import WalletRole
from gateway.chain.own_wallets import note_bookings
from gateway.infra.db.unit import Unit
from gateway.ledger.model import Account, Kind, Posting
from gateway.ledger.posting import last_entries, restate
from gateway.networks.network import Network

# A deposit is booked as income wherever it came from, so one from the cold wallet is set off there.
ACCOUNTS: Mapping[WalletRole, Account] = {
    "cold": "cold_wallet",
    "gas": "gas_wallet",
    "hot": "hot_wallet",
    "deposit": "deposits",
}

# Those of the network `%(name)s` that have become final, or have lost their block.
DUE = """
    FROM wallet_move AS move
    WHERE network = %(name)s AND (
        is_booked AND block_height IS NULL
        OR NOT is_booked AND block_height <= (
            SELECT confirmed_height FROM tip WHERE network = %(name)s
        )
    )
"""


class _Move(Struct):
    id: str
    store_id: str
    is_from_cold_wallet: bool
    target: WalletRole
    asset: str
    amount: Decimal
    tx_hash: str
    block_time: datetime
    is_booked: bool
    was_funding: bool


class _Total(Struct):
    asset: str
    amount: Decimal


async def lock_moves(unit: Unit, network: Network) -> None:
    """Taken after a wallet's own lock, by whatever books moves or reckons with them."""
    await unit.lock(f"wallet moves {network.name}")


async def book_moves(unit: Unit, network: Network, now: datetime) -> None:
    await lock_moves(unit, network)
    moves = await unit.rows(
        _Move,
        f"""
        SELECT id, store_id, is_from_cold_wallet, target, asset, amount, tx_hash, block_time,
               NOT is_booked AS is_booked,
               coalesce(was_funding, EXISTS (
                   SELECT FROM signer JOIN signer_state ON signer_id = signer.id
                   WHERE store_id = move.store_id AND purpose = move.target
                     AND network = move.network AND funds_booked_to >= move.block_height
               )) AS was_funding
        {DUE}
        ORDER BY block_height, id
        """,
        name=network.name,
    )
    if not moves:
        return
    wanted = [found for each in moves if each.is_booked and (found := _posting(network, each))]
    await restate(unit, await last_entries(unit, [each.id for each in moves]), wanted, now)
    await note_bookings(unit, moves)


async def booked_after(
    unit: Unit, network: Network, store_id: str, target: WalletRole, height: int
) -> Mapping[str, Decimal]:
    """By asset: what the books give the wallet, and it did not yet have at that block."""
    totals = await unit.rows(
        _Total,
        """
        SELECT asset, sum(amount) AS amount FROM wallet_move
        WHERE network = %(network)s AND (block_height > %(height)s OR block_height IS NULL)
          AND store_id = %(store_id)s AND target = %(target)s AND is_booked AND NOT was_funding
        GROUP BY asset
        """,
        network=network.name,
        height=height,
        store_id=store_id,
        target=target,
    )
    return {each.asset: each.amount for each in totals}


def _posting(network: Network, move: _Move) -> Posting | None:
    kind: Kind
    credit: Account
    debit = ACCOUNTS[move.target]
    if move.is_from_cold_wallet:
        kind, credit, debit = "transfer", "cold_wallet", "funding" if move.was_funding else debit
    elif move.was_funding and move.target != "cold":
        return None
    elif move.target == "cold" and not move.was_funding:
        kind, credit = "receipt", "other_receipts"
    else:
        kind, credit = "funding", "funding"
    return Posting(
        subject=move.id,
        store_id=move.store_id,
        kind=kind,
        network=network.name,
        asset=move.asset,
        amount=move.amount,
        credit=credit,
        debit=debit,
        occurred_at=move.block_time,
        tx_hash=move.tx_hash,
    )
