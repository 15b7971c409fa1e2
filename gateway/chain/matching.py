"""Finds whose money it is that reaches a shared address.

Each payment there has an entry of its own in the register of addresses, and so has each transfer
that matches none. So all that follows treats them as it does any other address's money.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain import addresses
from gateway.chain.model import Reported, Sighting
from gateway.chain.own_wallets import SharedWallet
from gateway.chain.transfers import Row, rows_for
from gateway.core.ids import new_id
from gateway.core.money import DUST_USD, from_base_units
from gateway.infra.db.unit import Unit, as_json
from gateway.networks.network import Network
from gateway.rates.book import latest_price

# A block's time can be this much earlier than a transfer in it.
CLOCK_ERROR = timedelta(seconds=30)


class _Claims(Struct):
    """Each is a key in the register of addresses."""

    stored: str | None
    is_mined: bool
    by_reference: list[str]
    by_amount: str | None

    @property
    def winner(self) -> str | None:
        """None where they disagree: a reference may be about another part of the transaction."""
        if len(self.by_reference) == 1 and not self.by_amount:
            return self.by_reference[0]
        is_possible = not self.by_reference or self.by_amount in self.by_reference
        return self.by_amount if is_possible else None


def entry_key(wallet_key: str, reference: str) -> str:
    return f"{wallet_key} {reference}"


def wallet_key_in(match_key: str) -> str:
    """The address that an entry of the register is at, as a watcher finds it."""
    return match_key.partition(" ")[0]


async def claim(
    unit: Unit, network: Network, wallets: Mapping[str, SharedWallet], told: Reported, now: datetime
) -> list[Sighting]:
    """Its money for the merchant, each part with its owner. What is final already is left out."""
    incoming = [
        seen
        for seen in told.sightings
        if seen.match_key in wallets and seen.sender != wallets[seen.match_key].address
    ]
    # Anyone can get a key into an exchange's batch, by having money sent to it.
    references = {*told.references} - {seen.match_key for seen in told.sightings}
    claimed = []
    for seen, row in zip(incoming, rows_for(network, incoming, told.time), strict=True):
        claims = await _claims_on(unit, network, row, references, told.time)
        wallet, is_asked_for = wallets[seen.match_key], claims.stored or claims.by_amount
        is_old = told.time < wallet.since - CLOCK_ERROR and not claims.by_reference
        # Anyone can send dust by the thousand.
        if claims.is_mined or (not is_asked_for and (is_old or await _is_dust(unit, row))):
            continue
        key = claims.stored or claims.winner
        key = key or await _register_unmatched(unit, network, wallet, row, now)
        claimed.append(replace(seen, claimed_as=key))
    return claimed


async def _claims_on(
    unit: Unit, network: Network, row: Row, references: Collection[str], sent_at: datetime
) -> _Claims:
    (claims,) = await unit.rows(
        _Claims,
        """
        SELECT stored.match_key AS stored, stored.block_hash IS NOT NULL AS is_mined, ARRAY(
            SELECT match_key FROM deposit_address
            JOIN wallet_confirmation USING (wallet_id)
            WHERE scope = %(scope)s AND network = %(network)s
              AND match_key = ANY(ARRAY(SELECT json_array_elements_text(%(referred)s)))
        ) AS by_reference, (
            SELECT entry.match_key FROM tagged_amount AS held, LATERAL (
                SELECT scope, match_key FROM deposit_address
                WHERE payment_id = held.payment_id OFFSET 0
            ) AS entry
            WHERE network = %(network)s AND held.match_key = %(key)s AND asset_key = %(asset_key)s
              AND units = %(units)s AND scope = %(scope)s
              AND %(sent_at)s BETWEEN held_from - %(error)s::interval AND held_until
        ) AS by_amount
        FROM (SELECT) AS one LEFT JOIN transfer AS stored ON id = %(id)s
        """,
        id=row.id,
        network=network.name,
        scope=network.scope,
        key=row.match_key,
        asset_key=row.asset_key,
        units=row.units,
        referred=as_json([entry_key(row.match_key, each) for each in references]),
        sent_at=sent_at,
        error=CLOCK_ERROR,
    )
    return claims


async def _is_dust(unit: Unit, row: Row) -> bool:
    price = await latest_price(unit, row.asset)
    return price is not None and from_base_units(row.units, row.decimals) * price.usd < DUST_USD


async def _register_unmatched(
    unit: Unit, network: Network, wallet: SharedWallet, row: Row, now: datetime
) -> str:
    key, holder = entry_key(wallet.match_key, row.id), new_id(addresses.UNMATCHED[:-1], now)
    entry = addresses.IssuedAddress(
        network.scope, key, wallet.address, holder, wallet.id, None, {}, now
    )
    await addresses.register_unknown(unit, [entry])
    return key
