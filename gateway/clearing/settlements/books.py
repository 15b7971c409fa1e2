"""Brings the books of a set of payments up to date with the facts."""

from collections.abc import Collection, Sequence
from datetime import datetime

from gateway.clearing.announcing import announce
from gateway.clearing.settlements import handover, view
from gateway.clearing.settlements.facts import Holding, Settlement, load_money, lock_money
from gateway.clearing.settlements.inquiries import start_inquiries
from gateway.clearing.settlements.lots import arrival_of, store_lots, swap_of
from gateway.clearing.settlements.position import ASSET_RECEIVED, Position, position_of
from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import Flow
from gateway.infra.db.unit import Unit, Write, as_json
from gateway.ledger.posting import restate
from gateway.networks.catalog import Catalog

KIND = "settlement"

_OPEN = Write(
    "settlements",
    """
    new_settlement AS (
        INSERT INTO settlement
        SELECT * FROM json_populate_recordset(NULL::settlement, %(settlements)s)
    )
    """,
)


async def update_books(
    unit: Unit, catalog: Catalog, payment_ids: Collection[str], now: datetime
) -> dict[str, Position]:
    """A payment with a new settlement is left to that one's first step."""
    await lock_money(unit, payment_ids)
    payments, tips = await load_money(unit, payment_ids)
    positions = [position_of(money, tips, catalog) for money in payments]
    await _reverse(unit, [each for position in positions for each in position.lost], now)
    for position in positions:
        _open_settlements(unit, catalog, position, now)
        _start_handover(unit, position, now)
    unpaid = [e for e in payments if e.handover and e.handover.has_closed_unpaid and e.deposits]
    await start_inquiries(unit, [each.payment_id for each in unpaid], now)
    ready = [position for position in positions if not position.unsettled]
    booked = {subject: entry for each in ready for subject, entry in each.booked.items()}
    await restate(unit, booked, [posting for each in ready for posting in each.postings], now)
    await _store_holdings(unit, ready)
    stored = [lot for each in ready for lot in each.money.lots]
    await store_lots(unit, stored, [lot for each in ready for lot in each.lots])
    await unit.flush()
    return {position.money.payment_id: position for position in positions}


async def wake_settlements(unit: Unit, payment_ids: Collection[str]) -> None:
    sql = """
        SELECT id FROM flow
        WHERE payment_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)))
          AND kind IN ('settlement', 'provider_settlement', 'provider_inquiry')
    """
    if payment_ids:
        await flows.wake(unit, await unit.column(str, sql, ids=as_json(list(payment_ids))))


async def restate_swaps(
    unit: Unit, catalog: Catalog, payment_ids: Collection[str], now: datetime
) -> None:
    """For settlements that had ended when a reorg replaced the release that they show."""
    sql = """
        SELECT DISTINCT payment_id FROM flow
        WHERE payment_id = ANY(%(ids)s) AND kind = 'settlement' AND data -> 'swap' IS NOT NULL
    """
    if not (ended := await unit.column(str, sql, ids=list(payment_ids))):
        return
    for position in (await update_books(unit, catalog, ended, now)).values():
        for each in (each for each in position.money.settlements if each.id in position.swept_at):
            if (lot := position.stored_lot(each)) and lot.left == 0:
                swap = swap_of(lot, position.deposit_entry(each), catalog)
                await flows.correct_data(unit, each.id, arrival_of(lot, swap))


def _open_settlements(unit: Unit, catalog: Catalog, position: Position, now: datetime) -> None:
    for deposit in position.unsettled:
        owner = position.money.addresses[0]
        settlement = Settlement(
            id=new_id("stl", now),
            store_id=owner.store_id,
            payment_id=deposit.payment_id,
            deposit_id=deposit.id,
            network=deposit.network,
            asset=deposit.asset,
            amount=deposit.amount,
        )
        data: dict[str, object] = {
            "network": deposit.network,
            "asset": deposit.asset,
            "amount": deposit.amount,
        }
        if position.money.handover and catalog[deposit.network].is_swept:
            data["to_provider"] = True
        flow = Flow(
            id=settlement.id,
            kind=KIND,
            lane=KIND,
            store_id=owner.store_id,
            livemode=owner.livemode,
            payment_id=deposit.payment_id,
            data=data,
            state=ASSET_RECEIVED,
            created_at=now,
            changed_at=now,
        )
        unit.add(_OPEN, settlement)
        flows.start(unit, flow)


def _start_handover(unit: Unit, position: Position, now: datetime) -> None:
    money = position.money
    if (due := money.handover) and due.was_paid and due.state is None:
        flow = Flow(
            id=handover.flow_id_of(money.payment_id),
            kind=handover.KIND,
            # A provider that hangs holds up no other.
            lane=f"provider {due.provider_id}",
            store_id=money.addresses[0].store_id,
            livemode=money.addresses[0].livemode,
            payment_id=money.payment_id,
            data={"provider_id": due.provider_id},
            state=ASSET_RECEIVED,
            created_at=now,
            changed_at=now,
        )
        flows.start(unit, flow)


async def _reverse(unit: Unit, lost: Sequence[Settlement], now: datetime) -> None:
    if ids := [each.id for each in lost]:
        sql = "UPDATE settlement SET reversed_at = %(now)s WHERE id = ANY(%(ids)s)"
        await unit.execute(sql, ids=ids, now=now)
        for each in lost:
            each.reversed_at = now
        for store_id, shown in await view.by_ids(unit, ids):
            announce(unit, store_id, "settlement.reversed", shown, now)


async def _store_holdings(unit: Unit, positions: Sequence[Position]) -> None:
    def amounts(holdings: Sequence[Holding]) -> dict[tuple[str, str, str], Holding]:
        return {(each.payment_id, each.network, each.asset): each for each in holdings}

    stored = amounts([each for position in positions for each in position.money.holdings])
    wanted = amounts([each for position in positions for each in position.holdings])
    gone = [each for place, each in stored.items() if place not in wanted]
    changed = [
        each
        for place, each in wanted.items()
        if place not in stored
        or (stored[place].amount, stored[place].is_held_back) != (each.amount, each.is_held_back)
    ]
    if gone or changed:
        await unit.execute(
            """
            WITH gone AS MATERIALIZED (
                SELECT payment_id, network, asset
                FROM json_populate_recordset(NULL::holding, %(gone)s)
            ),
            emptied AS (
                DELETE FROM holding
                WHERE payment_id = ANY(ARRAY(SELECT payment_id FROM gone))
                  AND (payment_id, network, asset) IN (TABLE gone)
            )
            INSERT INTO holding (
                payment_id, network, asset, store_id, wallet_id, amount, is_held_back
            )
            SELECT payment_id, network, asset, store_id, wallet_id, amount, is_held_back
            FROM json_populate_recordset(NULL::holding, %(changed)s)
            ON CONFLICT (payment_id, network, asset)
            DO UPDATE
            SET amount = excluded.amount, is_held_back = excluded.is_held_back, is_new = true
            """,
            gone=as_json(gone),
            changed=as_json(changed),
        )
