"""Whether a person may give money to a payment that it did not reach by itself."""

from msgspec import Struct

from gateway.chain.model import Tip, Transfer
from gateway.core.errors import Conflict, NotFound
from gateway.core.money import from_base_units
from gateway.infra.db.unit import Unit
from gateway.payments.follow_ups.refunds import Refundable, holds_of
from gateway.payments.records.loading import Dossier
from gateway.payments.rules.deposits import is_final
from gateway.payments.rules.fee_bumps import transfer_id_in
from gateway.payments.rules.model import PAID, Payment
from gateway.stores.stores import Store

ALREADY_ASSIGNED = "already_assigned", "That money has been assigned to a payment already."


class Movable(Struct):
    transfer: Transfer
    tip: Tip
    # A payment, or the holder of unmatched money.
    owner_id: str
    wallet_id: str


async def find_movable(unit: Unit, store: Store, deposit_id: str) -> Movable:
    found = await unit.row(
        Movable,
        """
        SELECT transfer, tip, payment_id AS owner_id, mine.id AS wallet_id
        FROM transfer
        JOIN tip USING (network)
        JOIN deposit_address AS issued USING (payment_id, match_key)
        JOIN wallet AS mine ON mine.store_id = %(store_id)s AND mine.scope = issued.scope AND (
            mine.id = wallet_id OR (
                -- Unmatched money at an address that this store shares with another.
                index IS NULL AND destination = address
                AND NOT EXISTS (SELECT FROM payment WHERE id = payment_id)
            )
        )
        WHERE transfer.id = %(id)s
        """,
        id=transfer_id_in(deposit_id),
        store_id=store.id,
    )
    if found is None:
        raise NotFound("deposit")
    return found


def refuse_if_for_provider(store: Store, money: Movable, target: Payment) -> None:
    """Assigning moves no coin, so a provider would pay out of the store's other money."""
    pinned = store.wallet(target.provider_id) if target.provider_id else None
    is_owed = target.payee or (pinned and pinned.scope == store.wallet(money.wallet_id).scope)
    if is_owed or store.wallet(money.wallet_id).role == "provider":
        cause = "Money cannot be moved to or from a payment that settles through a provider."
        raise Conflict("cannot_be_moved", cause)


async def transfer_to_move(
    unit: Unit, store: Store, deposit_id: str, money: Movable, owner: Dossier | None
) -> Transfer:
    """Raises `Conflict` unless it can go. The owner's lock is held."""
    if money.transfer.assigned_to:
        raise Conflict(*ALREADY_ASSIGNED)
    transfer = await _spared_by(unit, owner, deposit_id) if owner else money.transfer
    if not is_final(transfer, money.tip):
        raise Conflict("not_final", "That money does not have the full confirmations yet.")
    if not store.wallet(money.wallet_id).can_receive_on(transfer.network):
        raise Conflict("unsupported_network", "Your wallet cannot receive money on that network.")
    return transfer


async def _spared_by(unit: Unit, owner: Dossier, deposit_id: str) -> Transfer:
    payment = owner.payment
    deposit = next((each for each in payment.deposits if each.id == deposit_id), None)
    if deposit is None or not deposit.final:
        raise Conflict("not_final", "That money does not have the full confirmations yet.")
    value = deposit.value if deposit.fills else 0
    if payment.status in PAID and payment.filled - value < (payment.paid_floor or 0):
        raise Conflict("money_needed", f"Payment {payment.id} is paid with that money.")
    left = Refundable(payment, await holds_of(unit, payment.id)).left
    if left.get(deposit.place, deposit.amount) < deposit.amount:
        raise Conflict("money_refunded", "That money is refunded, or reserved for a refund.")
    # After a fee bump, a deposit has the id of the transfer that was replaced.
    # One with a number is always a part of its own.
    own_id = transfer_id_in(deposit_id)
    candidates = [each for each in owner.transfers if own_id in (deposit_id, each.id)]
    for each in sorted(candidates, key=lambda transfer: transfer.id != deposit_id):
        facts = each.tx_hash, each.block_hash, from_base_units(each.units, each.decimals)
        if facts == (deposit.tx_hash, deposit.block_hash, deposit.amount) and not each.assigned_to:
            return each
    raise Conflict("cannot_be_moved", "That deposit is only a part of its transfer.")
