"""A sending is one transfer of ours, followed to its confirmation and through any reorg after."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from gateway.chain.awaited import watch_until
from gateway.clearing.sending.moves import ACCOUNTS
from gateway.clearing.sending.signers import SignerState, load_signer
from gateway.clearing.sending.watched import own_wallets
from gateway.core.money import from_base_units
from gateway.flows import flows
from gateway.flows.model import Advance, Flow
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.model import Account, Kind, Posting
from gateway.ledger.posting import last_entries, restate
from gateway.networks.families import SWEPT
from gateway.networks.network import Asset, Network
from gateway.networks.treasury import Opaque

KIND = "transaction"
# The gateway has signed it, or the merchant's wallet is to.
SIGNED = "SIGNED"
AWAITED = "AWAITED"
# The output that was awaited is in the mempool, or in a block.
SEEN = "SEEN"
MINED = "MINED"

_KINDS: dict[Account, Kind] = {"refunds": "refund", "payouts": "payout"}


class Sending(Struct, kw_only=True):
    id: str
    store_id: str
    network: str
    purpose: Literal[
        "deployment", "sweep", "refund", "payout", "withdrawal", "swap", "authorization"
    ]
    payout_id: str | None = None
    # In place of that, the payout that the merchant's wallet has paid once too often.
    repeats: str | None = None
    payment_id: str | None = None
    asset: str | None = None
    units: int | None = None
    # As a watcher would find it in a block.
    recipient: str | None = None
    signer_id: str | None = None
    serial: int | None = None
    call: Opaque | None = None
    output_id: str | None = None
    tx_hash: str | None = None
    block_height: int | None = None
    arrived_units: int | None = None
    created_at: datetime
    cancel_asked_at: datetime | None = None

    @property
    def subjects(self) -> list[str]:
        return [f"{self.id}:{part}" for part in ("network_fee", "paid", "token_fee")]

    def amount_of(self, units: int, network: Network) -> Decimal:
        return from_base_units(units, network.assets[str(self.asset)].decimals)


class Confirmation(Struct, kw_only=True):
    tx_hash: str
    block_height: int
    block_time: datetime
    output_id: str | None = None
    fee_units: int = 0
    # Of a payout's asset: what left the wallet, and what of that reached the payee.
    left_units: int = 0
    arrived_units: int = 0


def id_for(key: str) -> str:
    """One key, one sending, however often its step runs."""
    return "txn_" + hashlib.sha256(key.encode()).hexdigest()[:32]


async def find(unit: Unit, sending_id: str) -> Sending | None:
    return await unit.row(Sending, "SELECT {fields} FROM sending WHERE id = %(id)s", id=sending_id)


async def load(unit: Unit, sending_id: str) -> Sending:
    (sending,) = await unit.rows(
        Sending, "SELECT {fields} FROM sending WHERE id = %(id)s", id=sending_id
    )
    return sending


async def has_serial(unit: Unit, state: SignerState, serial: int) -> bool:
    sql = (
        "SELECT FROM sending WHERE (signer_id, network, serial) = (%(id)s, %(network)s, %(serial)s)"
    )
    return bool(await unit.execute(sql, id=state.signer_id, network=state.network, serial=serial))


async def open_sending(unit: Unit, sending: Sending, livemode: bool) -> None:
    await unit.execute(
        "INSERT INTO sending SELECT * FROM json_populate_record(NULL::sending, %(sending)s)",
        sending=as_json(sending),
    )
    context = {key: getattr(sending, key) for key in ("network", "purpose", "payout_id")}
    context[SWEPT.serial_name] = sending.serial
    flow = Flow(
        id=sending.id,
        kind=KIND,
        lane=sending.network,
        store_id=sending.store_id,
        livemode=livemode,
        data={key: value for key, value in context.items() if value is not None},
        state=SIGNED if sending.signer_id else AWAITED,
        commitment="signed" if sending.signer_id else "none",
        created_at=sending.created_at,
        changed_at=sending.created_at,
    )
    flows.start(unit, flow)


async def confirm(
    unit: Unit, network: Network, sending: Sending, found: Confirmation, now: datetime
) -> None:
    """Books it. The caller keeps its block from being undone until the unit ends."""
    await unit.execute(
        """
        UPDATE sending
        SET tx_hash = %(tx_hash)s, block_height = %(height)s, output_id = %(output_id)s,
            arrived_units = %(arrived)s
        WHERE id = %(id)s
        """,
        id=sending.id,
        tx_hash=found.tx_hash,
        height=found.block_height,
        output_id=found.output_id,
        arrived=found.arrived_units,
    )
    last = await last_entries(unit, sending.subjects)
    wallet, target = await _accounts(unit, network, sending)
    await restate(unit, last, _postings(network, sending, found, wallet, target), now)


async def unbook(unit: Unit, sending: Sending, now: datetime) -> None:
    await unit.execute(
        """
        UPDATE sending SET tx_hash = NULL, block_height = NULL, arrived_units = NULL
        WHERE id = %(id)s
        """,
        id=sending.id,
    )
    await restate(unit, await last_entries(unit, sending.subjects), [], now)


async def look_again_at_unknown(unit: Unit, network: str) -> None:
    """A person cannot settle these, not even by closing the entry. A node may, by now."""
    ids = await unit.column(
        str,
        """
        SELECT id FROM sending
        WHERE network = %(network)s AND block_height IS NULL
          AND NOT EXISTS (SELECT FROM work WHERE id = sending.id)
        """,
        network=network,
    )
    await flows.wake(unit, ids)


async def reopen_undone(unit: Unit, network: str, height: int, now: datetime) -> None:
    """A reorg deeper than the confirmations has taken their blocks. They are followed again."""
    undone = await unit.rows(
        Sending,
        """
        UPDATE sending SET block_height = NULL, arrived_units = NULL
        WHERE network = %(network)s AND block_height > %(height)s
        RETURNING {fields}
        """,
        network=network,
        height=height,
    )
    locked = await flows.lock(unit, [each.id for each in undone])
    for sending in undone:
        await restate(unit, await last_entries(unit, sending.subjects), [], now)
        again = Advance(SIGNED if sending.signer_id else AWAITED, note="A reorg took its block.")
        await flows.move(unit, locked[sending.id], again, now)
        if sending.signer_id is None:
            await watch_until(unit, sending.id, None)


async def _accounts(unit: Unit, network: Network, sending: Sending) -> tuple[Account, Account]:
    """Where the money comes from, and where it goes: to a payee, or to a wallet of the store's."""
    payee: Account = "refunds" if sending.purpose == "refund" else "payouts"
    if sending.signer_id is None:
        return "cold_wallet", payee
    wallet = ACCOUNTS[(await load_signer(unit, sending.signer_id)).purpose]
    recipient = sending.store_id, sending.recipient
    for own in await own_wallets(unit, network) if sending.recipient else ():
        if (own.store_id, own.address) == recipient:
            return wallet, ACCOUNTS[own.role]
    return wallet, payee


def _postings(
    network: Network, sending: Sending, found: Confirmation, wallet: Account, target: Account
) -> Iterator[Posting]:
    fee, paid, kept = sending.subjects
    parts: list[tuple[str, Kind, Account, Asset, int]] = [
        (fee, "network_fee", "network_fees", network.coin, found.fee_units)
    ]
    if sending.asset:
        asset, kind = network.assets[sending.asset], _KINDS.get(target, "transfer")
        parts += [
            (paid, kind, target, asset, found.arrived_units),
            (kept, "token_fee", "token_fees", asset, found.left_units - found.arrived_units),
        ]
    for subject, kind, account, asset, units in parts:
        # A wallet and its successor share an account, so only the fee shows of a move between them.
        if units and account != wallet:
            yield Posting(
                subject=subject,
                store_id=sending.store_id,
                kind=kind,
                network=network.name,
                asset=asset.symbol,
                amount=from_base_units(units, asset.decimals),
                credit=wallet,
                debit=account,
                occurred_at=found.block_time,
                payment_id=sending.payment_id if subject == paid else None,
                tx_hash=found.tx_hash,
            )
