"""The stores' cold, gas and hot wallets, and the moves of money to and between them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from gateway.chain.model import Block, WalletRole
from gateway.core.money import ZERO, from_base_units
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network


class OwnWallet(Struct, frozen=True):
    # As a watcher finds it.
    address: str
    role: WalletRole
    store_id: str
    livemode: bool
    # Those that pay it, if it is a cold wallet.
    converters: tuple[str, ...] = ()
    # Payers' authorizations may pay it.
    may_be_signed_to: bool = False


class Owner(Struct):
    """Of a deposit address."""

    match_key: str
    store_id: str
    cold_wallet: str


class SharedWallet(Struct, frozen=True):
    """A merchant's own address, which payers pay."""

    address: str
    match_key: str
    # Nothing from before this time is of interest.
    since: datetime
    # Where several stores have the address, the one in whose books unmatched money goes.
    id: str


async def shared_wallets(unit: Unit, network: Network) -> list[SharedWallet]:
    """Each address once, with replaced ones: a payer may still have them."""
    return await unit.rows(
        SharedWallet,
        """
        SELECT destination AS address, watched_as AS match_key, min(confirmed_at) AS since,
               (array_agg(id ORDER BY active DESC, id))[1] AS id
        FROM wallet JOIN wallet_confirmation ON wallet_id = wallet.id
        WHERE network = %(network)s
        GROUP BY destination, watched_as
        ORDER BY watched_as
        """,
        network=network.name,
    )


async def outlets_on(unit: Unit, network: Network) -> list[str]:
    """What deposit addresses pay in place of a cold wallet, as a watcher finds it."""
    sql = "SELECT watched_as FROM wallet WHERE scope = %(scope)s AND role <> 'cold'"
    return await unit.column(str, sql, scope=network.scope)


async def owners_of(unit: Unit, network: Network, match_keys: Collection[str]) -> list[Owner]:
    return await unit.rows(
        Owner,
        """
        SELECT match_key, store_id, wallet.watched_as AS cold_wallet
        FROM deposit_address AS address JOIN wallet ON wallet.id = wallet_id
        WHERE address.scope = %(scope)s
          AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
        """,
        scope=network.scope,
        keys=as_json(list(match_keys)),
    )


async def record_moves(unit: Unit, network: Network, blocks: Sequence[Block]) -> None:
    """The watcher has left out those that a sending accounts for.

    One that is known already changes only by getting a block again.
    """
    rows: dict[str, dict[str, Any]] = {}
    for block in blocks:
        for move in block.wallet_moves:
            source = "cold" if move.is_from_cold_wallet else "outside"
            # Like a transfer's, it is the same on any branch.
            what = network.name, move.tx_hash, move.recipient, move.asset, move.units, source
            move_id = ":".join(map(str, what))
            row = rows.setdefault(
                move_id,
                {
                    "id": move_id,
                    "store_id": move.store_id,
                    "is_from_cold_wallet": move.is_from_cold_wallet,
                    "target": move.target,
                    "asset": move.asset,
                    "amount": ZERO,
                    "tx_hash": move.tx_hash,
                    "block_height": block.header.height,
                    "block_time": block.header.time,
                    "was_funding": True if move.signed_as else None,
                },
            )
            row["amount"] += from_base_units(move.units, network.assets[move.asset].decimals)
    if rows:
        await unit.execute(
            """
            INSERT INTO wallet_move AS old (
                id, network, store_id, is_from_cold_wallet, target, asset, amount, tx_hash,
                block_height, block_time, was_funding
            )
            SELECT id, %(network)s, store_id, is_from_cold_wallet, target, asset, amount, tx_hash,
                   block_height, block_time, was_funding
            FROM json_populate_recordset(NULL::wallet_move, %(rows)s)
            ON CONFLICT (id) DO UPDATE
            SET block_height = excluded.block_height, block_time = excluded.block_time
            WHERE old.block_height IS NULL
            """,
            network=network.name,
            rows=as_json(list(rows.values())),
        )


async def withdraw_move(unit: Unit, network: str, tx_hash: str) -> None:
    """A sending now accounts for it. It leaves the books as one does that has lost its block."""
    await unit.execute(
        """
        UPDATE wallet_move SET block_height = NULL
        WHERE network = %(network)s AND tx_hash = %(tx_hash)s AND target = 'cold'
        """,
        network=network,
        tx_hash=tx_hash,
    )


async def note_bookings(unit: Unit, moves: Sequence[Struct]) -> None:
    """Takes the `id`, `is_booked` and `was_funding` of each."""
    await unit.execute(
        """
        UPDATE wallet_move AS old SET is_booked = new.is_booked, was_funding = new.was_funding
        FROM json_populate_recordset(NULL::wallet_move, %(moves)s) AS new
        WHERE old.id = new.id
        """,
        moves=as_json(moves),
    )
