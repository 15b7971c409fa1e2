"""What an owner decides about the hot wallet: its limits, its address book, and a freeze's end."""

from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from gateway.clearing.payouts.model import lock_spending
from gateway.clearing.sending import signers
from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.core.money import plain
from gateway.flows import flows
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.networks.network import Network
from gateway.stores import audit
from gateway.stores.stores import Store

DAY = timedelta(hours=24)
MAX_PAYEES = 500

# What the hot wallet has signed since a time, less what the chain has failed.
SIGNED_USD = """
    SELECT coalesce(sum(usd), 0) FROM sending JOIN payout ON payout.id = payout_id
    WHERE sending.store_id = %(store_id)s AND units IS NOT NULL AND created_at > %(since)s
      AND signer_id IS NOT NULL AND arrived_units IS DISTINCT FROM 0
"""


class Limits(Struct):
    # For any 24 hours, over all networks.
    daily_usd: Decimal
    approval_above_usd: Decimal


class KnownPayee(Struct):
    id: str
    network: str
    address: str
    label: str
    added_by: str
    created_at: datetime


async def limits_of(unit: Unit, store_id: str) -> Limits | None:
    """None for a store with no hot wallet."""
    return await unit.row(
        Limits, "SELECT {fields} FROM payout_limit WHERE store_id = %(id)s", id=store_id
    )


async def store_limits(unit: Unit, store_id: str, limits: Limits, now: datetime) -> None:
    """The first call has the hot wallet made."""
    await lock_spending(unit, store_id)
    await signers.ask_for_hot_wallet(unit, store_id, now)
    await unit.execute(
        """
        INSERT INTO payout_limit (store_id, daily_usd, approval_above_usd)
        VALUES (%(id)s, %(daily)s, %(approval)s)
        ON CONFLICT (store_id) DO UPDATE
        SET daily_usd = excluded.daily_usd, approval_above_usd = excluded.approval_above_usd
        """,
        id=store_id,
        daily=limits.daily_usd,
        approval=limits.approval_above_usd,
    )


async def change_limits(
    unit: Unit, store: Store, limits: Limits, actor: audit.Actor, now: datetime
) -> None:
    await store_limits(unit, store.id, limits, now)
    change = (
        f"set the hot wallet's limits to {plain(limits.daily_usd)} USD a day, "
        f"with approval above {plain(limits.approval_above_usd)} USD"
    )
    make_known(unit, store, actor, change, now)
    await _wake_open_payouts(unit, store.id)


async def signed_today_usd(unit: Unit, store_id: str, now: datetime) -> Decimal:
    (usd,) = await unit.column(Decimal, SIGNED_USD, store_id=store_id, since=now - DAY)
    return usd


async def address_book(unit: Unit, store_id: str) -> list[KnownPayee]:
    sql = "SELECT {fields} FROM payee WHERE store_id = %(id)s ORDER BY lower(label), id"
    return await unit.rows(KnownPayee, sql, id=store_id)


async def add_payee(
    unit: Unit,
    store: Store,
    network: Network,
    address: str,
    label: str,
    actor: audit.Actor,
    now: datetime,
) -> None:
    """`address` comes from `Network.read_payee`."""
    if len(await address_book(unit, store.id)) >= MAX_PAYEES:
        raise Invalid("address", f"the address book is full, at {MAX_PAYEES} entries")
    await unit.execute(
        """
        INSERT INTO payee (id, store_id, network, address, label, added_by, created_at)
        VALUES (%(id)s, %(store_id)s, %(network)s, %(address)s, %(label)s, %(who)s, %(now)s)
        ON CONFLICT (store_id, network, address) DO UPDATE SET label = excluded.label
        """,
        id=new_id("pye", now),
        store_id=store.id,
        network=network.name,
        address=address,
        label=label,
        who=actor.name,
        now=now,
    )
    change = f"added {address} on {network.title} to the address book, as {label}"
    make_known(unit, store, actor, change, now)


async def remove_payee(
    unit: Unit, store: Store, payee_id: str, actor: audit.Actor, now: datetime
) -> KnownPayee:
    sql = "DELETE FROM payee WHERE id = %(id)s AND store_id = %(store_id)s RETURNING {fields}"
    if (payee := await unit.row(KnownPayee, sql, id=payee_id, store_id=store.id)) is None:
        raise NotFound("entry")
    change = f"removed {payee.address} on {payee.network} ({payee.label}) from the address book"
    make_known(unit, store, actor, change, now)
    return payee


async def resume(
    unit: Unit, store: Store, network: Network, actor: audit.Actor, now: datetime
) -> None:
    """Any payout that is still unsent may be one of the unknown ones, so each goes to review."""
    await lock_spending(unit, store.id)
    signer = await signers.signer_of(unit, store.id, "hot")
    state = signer and await signers.lock_state(unit, signer.id, network.name)
    if not state or state.frozen != "unknown_transactions":
        raise Conflict("not_frozen", "Payouts there are not waiting for an owner.")
    state.known_serial = max(state.known_serial, state.seen_serial)
    state.frozen = state.frozen_at = None
    await signers.store_state(unit, state)
    await unit.execute(
        """
        UPDATE payout SET doubted_at_retry = (SELECT retries FROM flow WHERE id = payout.id)
        WHERE store_id = %(id)s AND is_open AND network = %(network)s
        """,
        id=store.id,
        network=network.name,
    )
    make_known(unit, store, actor, f"resumed payouts on {network.title}", now)
    await _wake_open_payouts(unit, store.id)


def make_known(
    unit: Unit,
    store: Store,
    actor: audit.Actor,
    change: str,
    now: datetime,
    link: str = "/settings/payouts",
) -> None:
    """These are what a thief would change, so they are never changed in silence."""
    audit.record(unit, store.id, actor, change[0].upper() + change[1:], now)
    message = f"{actor.name} {change}."
    raise_alert(unit, store.id, store.livemode, "payouts_changed", message, now, link=link)


async def _wake_open_payouts(unit: Unit, store_id: str) -> None:
    sql = "SELECT id FROM payout WHERE store_id = %(id)s AND is_open"
    await flows.wake(unit, await unit.column(str, sql, id=store_id))
