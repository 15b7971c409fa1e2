"""A confirmed deposit's way to the cold wallet.

Each step's effect is the same: it brings the books up to date with the chain. What it then
says depends on where the money is.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from gateway.clearing.announcing import announce
from gateway.clearing.settlements import view
from gateway.clearing.settlements.books import KIND, update_books, wake_settlements
from gateway.clearing.settlements.facts import Settlement
from gateway.clearing.settlements.handover import Handover
from gateway.clearing.settlements.lots import STUCK, arrival_of, swap_of
from gateway.clearing.settlements.position import ASSET_RECEIVED, Position
from gateway.core import clock
from gateway.flows.flows import mark_moved
from gateway.flows.model import (
    FAILED,
    SUCCESS,
    Advance,
    Flow,
    Heartbeat,
    Machine,
    Refuse,
    Result,
    Step,
    Wait,
)
from gateway.flows.retry_policy import StepError
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.networks.catalog import Catalog

# Any change wakes it. This is for a wake-up that is lost.
LOOK_AGAIN_SECONDS = 6 * 3600

_REVERSED = Refuse("chain_reversed", "A reorg took the deposit back.")
_STUCK = StepError(
    "not_moved",
    "The token did not leave the deposit address when it was swept. It may have frozen it.",
)

Judge = Callable[[Settlement, Position], Result]


class Settling(Machine):
    kind = KIND

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog

    def steps(self) -> Mapping[str, Step]:
        return {
            ASSET_RECEIVED: self._step(_once_booked),
            "CLEARING": self._step(_once_in_a_sweep),
            "SETTLING": self._step(self._once_delivered),
            "SETTLED": self._step(lambda settlement, position: Advance(SUCCESS)),
        }

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        if ended := [flow.id for flow in flows if flow.state in (SUCCESS, FAILED)]:
            for store_id, shown in await view.by_ids(unit, ended):
                if shown.state == FAILED:
                    announce(unit, store_id, "settlement.failed", shown, now)
                elif shown.reversed_at is None:
                    announce(unit, store_id, "settlement.succeeded", shown, now)

    def _once_delivered(self, settlement: Settlement, position: Position) -> Result:
        if position.role_of(settlement) == "converter" and settlement.id in position.arrived_by:
            return _once_released(settlement, position, self._catalog)
        return _once_arrived(settlement, position)

    def _step(self, judge: Judge) -> Step:
        async def run(flows: Sequence[Flow], _: Heartbeat) -> list[Result]:
            results: list[Result] = []
            async with self._database.unit() as unit:
                payment_ids = {str(flow.payment_id) for flow in flows}
                positions = await update_books(unit, self._catalog, payment_ids, clock.now())
                for flow in flows:
                    position = positions[str(flow.payment_id)]
                    settlement = position.settlement(flow.id)
                    if flow.retries > settlement.retries_used:
                        await _have_swept_again(unit, settlement, flow.retries)
                        if position.money.handover:
                            # The rest of its address's money may have waited for this.
                            await wake_settlements(unit, [settlement.payment_id])
                        results.append(Wait(0))
                    else:
                        results.append(_judge(flow, settlement, position, judge))
                        if flow.commitment == "none" and _is_with_provider(settlement, position):
                            await mark_moved(unit, flow.id)
            return results

        return Step(run)


def _judge(flow: Flow, settlement: Settlement, position: Position, judge: Judge) -> Result:
    if settlement.reversed_at and flow.commitment != "moved":
        return _REVERSED
    # Another of its payment's deposits has just confirmed, which puts the booking off.
    return Wait(0) if position.unsettled else judge(settlement, position)


def _once_booked(settlement: Settlement, position: Position) -> Result:
    if any(each.subject.startswith(settlement.id) for each in position.postings):
        return Advance("CLEARING")
    return Wait(60, f"{settlement.network} is not in the config.")


def _once_in_a_sweep(settlement: Settlement, position: Position) -> Result:
    holding = position.stored_holding(settlement)
    if settlement.id in position.arrived_by or (holding and (holding.sweep_id or holding.is_stuck)):
        return Advance("SETTLING")
    if handover := _holding_back(settlement, position):
        obstacle = handover.obstacle(settlement.network, settlement.asset)
        if obstacle and not settlement.retries_used:
            return obstacle
        return Wait(LOOK_AGAIN_SECONDS, handover.waits_for)
    return Wait(LOOK_AGAIN_SECONDS, "It waits for a sweep.")


def _holding_back(settlement: Settlement, position: Position) -> Handover | None:
    place = settlement.network, settlement.asset
    is_held = any(e.is_held_back for e in position.holdings if (e.network, e.asset) == place)
    return position.money.handover if is_held else None


def _is_with_provider(settlement: Settlement, position: Position) -> bool:
    return settlement.id in position.arrived_by and position.role_of(settlement) == "provider"


def _once_arrived(settlement: Settlement, position: Position) -> Result:
    handover = position.money.handover
    if _is_with_provider(settlement, position) and handover and handover.is_awaited:
        # Someone else has swept it, and a person has yet to see why the gateway did not.
        if handover.state == FAILED and not settlement.retries_used:
            return StepError("not_accepted", f"It has reached the provider. {handover.waits_for}")
        return Wait(LOOK_AGAIN_SECONDS, f"It has reached the provider. {handover.waits_for}")
    if settlement.id in position.arrived_by:
        arrival = {"tx_hash": position.arrived_by[settlement.id]}
        return Advance("SETTLED", arrival, money_moved=True)
    if (holding := position.stored_holding(settlement)) and holding.is_stuck:
        return _STUCK
    return Wait(LOOK_AGAIN_SECONDS, "It waits for a sweep to confirm.")


def _once_released(settlement: Settlement, position: Position, catalog: Catalog) -> Result:
    if (lot := position.stored_lot(settlement)) is None:
        # It was stored after the facts were read.
        return Wait(1, "It waits in the converter.")
    if lot.left > 0:
        if lot.code == STUCK:
            return StepError("not_moved", str(lot.detail))
        why = lot.detail if lot.code == "no_swap" else ""
        return Wait(LOOK_AGAIN_SECONDS, f"It waits in the converter. {why}".strip())
    swap = swap_of(lot, position.deposit_entry(settlement), catalog)
    note = swap.sentence(lot.asset) if swap else None
    return Advance("SETTLED", arrival_of(lot, swap), note, money_moved=True)


async def _have_swept_again(unit: Unit, settlement: Settlement, retries: int) -> None:
    await unit.execute(
        """
        WITH used AS (UPDATE settlement SET retries_used = %(retries)s WHERE id = %(id)s),
        freed AS (
            UPDATE conversion SET code = DEFAULT, detail = DEFAULT, due_at = now()
            WHERE network = %(network)s AND asset = %(asset)s AND code = %(stuck)s
              AND wallet_id IN (SELECT wallet_id FROM lot WHERE payment_id = %(payment_id)s)
        )
        UPDATE holding SET is_stuck = false, is_requested = true, is_new = true
        WHERE payment_id = %(payment_id)s AND network = %(network)s AND asset = %(asset)s
          AND is_stuck
        """,
        id=settlement.id,
        retries=retries,
        stuck=STUCK,
        payment_id=settlement.payment_id,
        network=settlement.network,
        asset=settlement.asset,
    )
