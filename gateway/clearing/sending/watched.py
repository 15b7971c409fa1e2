"""What a watcher has to know of the gateway's own wallets, and of what they have signed."""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.chain.model import Block
from gateway.chain.own_wallets import OwnWallet
from gateway.infra.db.unit import Unit
from gateway.networks.network import Network


async def own_wallets(unit: Unit, network: Network) -> list[OwnWallet]:
    """Earlier ones too, and the oldest store's first. For a network that is swept."""
    return await unit.rows(
        OwnWallet,
        """
        SELECT own.address, own.role, own.store_id, store.livemode, ARRAY(
            SELECT watched_as FROM wallet WHERE cold_wallet_id IN (
                SELECT id FROM wallet WHERE watched_as = own.address
            )
        ) AS converters,
        own.role = 'cold' AND (
            signature_limits IS NOT NULL
            OR (SELECT true FROM submission WHERE store_id = store.id LIMIT 1) IS NOT NULL
            -- A restored backup may be older than the store's choice.
            OR EXISTS (
                SELECT FROM installation, tip
                WHERE network = %(network)s AND restored_at > synced_at
            )
        ) AS may_be_signed_to
        FROM (
            SELECT watched_as AS address, 'cold' AS role, store_id FROM wallet
            WHERE scope = %(scope)s AND wallet.role = 'cold' AND NOT EXISTS (
                SELECT FROM deposit_address
                WHERE scope = wallet.scope AND match_key = wallet.watched_as
            )
            UNION ALL
            SELECT watched_as, purpose, store_id FROM signer WHERE address IS NOT NULL
        ) AS own
        JOIN store ON store.id = own.store_id
        ORDER BY own.store_id
        """,
        scope=network.scope,
        network=network.name,
    )


async def without_sendings(unit: Unit, network: Network, blocks: Sequence[Block]) -> list[Block]:
    """Leaves out the moves between wallets that a sending accounts for."""
    kept = []
    for block in blocks:
        moves = [
            move
            for move in block.wallet_moves
            if not (move.signed_as and await _has_sending(unit, network, *move.signed_as))
        ]
        kept.append(replace(block, wallet_moves=moves) if block.wallet_moves else block)
    return kept


async def _has_sending(unit: Unit, network: Network, address: str, serial: int) -> bool:
    sql = """
        SELECT FROM signer JOIN sending ON signer_id = signer.id
        WHERE watched_as = %(address)s AND network = %(network)s AND serial = %(serial)s
    """
    return bool(await unit.execute(sql, address=address, network=network.name, serial=serial))
