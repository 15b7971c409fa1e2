"""A withdrawal is a flow that ends once it is signed. Its sending is followed from there."""

from datetime import datetime

from msgspec import Struct

from gateway.clearing.sending import sendings
from gateway.clearing.sending.signers import Signer
from gateway.core.ids import new_id
from gateway.flows import flows
from gateway.flows.model import Flow
from gateway.infra.db.unit import Unit, as_json

KIND = "withdrawal"
REQUESTED = "REQUESTED"
NOT_WORTH_ITS_FEE = "not_worth_its_fee"


class Order(Struct, kw_only=True):
    network: str
    asset: str
    # None for all that the wallet holds by then.
    units: int | None = None
    # None for the wallet's successor.
    recipient: str | None = None
    seen_units: int | None = None


class Withdrawal(Order, kw_only=True):
    id: str
    store_id: str
    signer_id: str
    sending_id: str
    is_open: bool = True
    created_at: datetime


async def open_withdrawal(unit: Unit, signer: Signer, order: Order, now: datetime) -> bool:
    """False if the wallet has one of that asset already."""
    withdrawal_id = new_id("wdr", now)
    withdrawal = Withdrawal(
        **{name: getattr(order, name) for name in Order.__struct_fields__},
        id=withdrawal_id,
        store_id=signer.store_id,
        signer_id=signer.id,
        sending_id=sendings.id_for(withdrawal_id),
        created_at=now,
    )
    if not await unit.execute(
        """
        INSERT INTO withdrawal SELECT * FROM json_populate_record(NULL::withdrawal, %(row)s)
        ON CONFLICT DO NOTHING
        """,
        row=as_json(withdrawal),
    ):
        return False
    flow = Flow(
        id=withdrawal_id,
        kind=KIND,
        lane=order.network,
        store_id=signer.store_id,
        livemode=signer.livemode,
        data={"network": order.network, "asset": order.asset, "wallet": signer.address},
        state=REQUESTED,
        created_at=now,
        changed_at=now,
    )
    flows.start(unit, flow)
    return True


async def find_withdrawal(unit: Unit, store_id: str, withdrawal_id: str) -> Withdrawal | None:
    sql = "SELECT {fields} FROM withdrawal WHERE id = %(id)s AND store_id = %(store_id)s"
    return await unit.row(Withdrawal, sql, id=withdrawal_id, store_id=store_id)


async def close_withdrawals(unit: Unit, ids: list[str]) -> None:
    await unit.execute("UPDATE withdrawal SET is_open = false WHERE id = ANY(%(ids)s)", ids=ids)


async def note_seen(unit: Unit, withdrawal_id: str, units: int) -> None:
    sql = "UPDATE withdrawal SET seen_units = %(units)s WHERE id = %(id)s"
    await unit.execute(sql, id=withdrawal_id, units=units)


async def open_assets(unit: Unit, signer_id: str, network: str) -> list[str]:
    return await unit.column(
        str,
        "SELECT asset FROM withdrawal WHERE signer_id = %(id)s AND network = %(name)s AND is_open",
        id=signer_id,
        name=network,
    )


async def is_leaving(unit: Unit, signer_id: str, network: str, asset: str) -> bool:
    """Whether a withdrawal of it is signed, and still to be confirmed."""
    return bool(
        await unit.execute(
            """
            SELECT FROM sending
            WHERE network = %(network)s AND block_height IS NULL
              AND signer_id = %(id)s AND purpose = 'withdrawal' AND asset = %(asset)s
              -- Its serial is used, and it may never be found. That must not stop payouts for good.
              AND NOT EXISTS (
                  SELECT FROM failure WHERE flow_id = sending.id AND error = 'outcome_unknown'
              )
            """,
            id=signer_id,
            network=network,
            asset=asset,
        )
    )
