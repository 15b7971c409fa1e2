"""What the merchant's own wallet is booked as having paid, against a network's node."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Block
from gateway.clearing.audit.chains import ReadHeaders, Report
from gateway.clearing.payouts.outputs import OWN_SENDERS
from gateway.core.money import from_base_units, plain, to_base_units
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.networks.network import Header, Network

# Takes a height, and gives that block with its outputs to these payees.
ReadOutputs = Callable[[int, Collection[str]], Awaitable[Block]]
# A transaction's hash, the payee, the asset and the units.
_Paying = tuple[str, str, str, int]


class _Booked(Struct):
    payout_id: str
    tx_hash: str
    recipient: str
    asset: str
    block_height: int
    amount: Decimal
    # Of the output that the watcher stored for it, if that is at the same height.
    seen_units: int | None
    block_time: datetime | None


class _Watch(Struct):
    payout_id: str
    recipient: str
    asset: str
    units: int
    own_senders: list[str]
    # The first and the last block that were read while its address was watched.
    first: int
    last: int


async def audit_wallet_payouts(
    database: Database,
    network: Network,
    report: Report,
    depth: int,
    read_outputs: ReadOutputs,
    read_headers: ReadHeaders,
) -> None:
    """The last blocks are read again in full. Of older payouts, the blocks' times are checked."""
    top, first = report.block.height, max(report.block.height - depth + 1, 0)
    async with database.unit() as unit:
        booked = await _booked(unit, network, top)
        watches = await _watches(unit, network, first, top)
        disowned = await _disowned(unit, network)
    heights = {each.block_height for each in booked if each.block_height >= first}
    heights.update(height for each in watches for height in range(each.first, each.last + 1))
    payees = {each.recipient for each in booked} | {each.recipient for each in watches}
    unbooked: dict[int, Counter[_Paying]] = {}
    senders: dict[str, str | None] = {}
    for height in sorted(heights):
        paid = (await read_outputs(height, payees)).awaited
        unbooked[height] = Counter((o.tx_hash, o.match_key, o.asset, o.units) for o in paid)
        senders |= {each.tx_hash: each.sender_key for each in paid}
    headers: dict[int, Header] = {}
    totals = defaultdict[str, Decimal](Decimal)
    for each in booked:
        height, asset = each.block_height, network.assets[each.asset]
        paying = (
            each.tx_hash,
            each.recipient,
            each.asset,
            to_base_units(each.amount, asset.decimals),
        )
        totals[each.asset] += each.amount
        if height >= first:
            unbooked[height][paying] -= 1
        # Coin that a contract wallet sent shows only in a trace, which is not asked for again.
        is_traced = network.is_swept and asset == network.coin and each.tx_hash not in senders
        if height >= first and not is_traced:
            is_there = unbooked[height][paying] >= 0
        else:
            if height not in headers:
                (headers[height],) = await read_headers(height, height)
            is_there = (each.seen_units, each.block_time) == (paying[3], headers[height].time)
        if not is_there:
            report.faults.append(
                f"{each.payout_id} is booked as paid with {plain(each.amount)} "
                f"{each.asset} in {each.tx_hash}, which the chain does not show."
            )
    for height, found in unbooked.items():
        for paying in +found:
            tx_hash, _, symbol, units = paying
            payout_id = _paid_by(paying, senders[tx_hash], height, watches)
            if payout_id and tx_hash not in disowned:
                amount = plain(from_base_units(units, network.assets[symbol].decimals))
                report.faults.append(
                    f"{amount} {symbol} in {tx_hash} pays {payout_id}, and is not booked."
                )
    total = ", ".join(f"{plain(amount)} {symbol}" for symbol, amount in totals.items())
    total = total or f"0 {network.coin.symbol}"
    report.checked.append(f"{len(booked)} refunds and payouts of {total}.")


async def has_wallet_payouts(unit: Unit, network: Network) -> bool:
    sql = "SELECT FROM payout WHERE network = %(network)s AND is_from_own_wallet LIMIT 1"
    return bool(await unit.execute(sql, network=network.name))


async def overpaid_by_wallet(unit: Unit, payment_id: str, network: str) -> Decimal:
    """What the merchant's wallet has refunded of a payment beyond what it was asked to."""
    (amount,) = await unit.column(
        Decimal,
        """
        SELECT coalesce(sum(hold.amount - coalesce(payout.asked_amount, 0)), 0)
        FROM refund_hold AS hold
        LEFT JOIN payout USING (id)
        LEFT JOIN sending USING (id)
        WHERE hold.payment_id = %(id)s AND hold.network = %(network)s
          AND (hold.amount > payout.asked_amount OR repeats IS NOT NULL)
        """,
        id=payment_id,
        network=network,
    )
    return amount


def _paid_by(
    paying: _Paying, sender: str | None, height: int, watches: Sequence[_Watch]
) -> str | None:
    for each in watches:
        is_ours = sender is None or sender in each.own_senders
        is_watched = each.first <= height <= each.last
        if (each.recipient, each.asset, each.units) == paying[1:] and is_ours and is_watched:
            return each.payout_id
    return None


async def _booked(unit: Unit, network: Network, top: int) -> list[_Booked]:
    """The amounts are the ledger's."""
    return await unit.rows(
        _Booked,
        """
        SELECT coalesce(payout_id, repeats) AS payout_id, sending.tx_hash, recipient, sending.asset,
               sending.block_height, entries.amount, output.units AS seen_units, output.block_time
        FROM sending
        LEFT JOIN seen_output AS output
               ON (output.network, output.id, output.tx_hash, output.block_height)
                = (sending.network, output_id, sending.tx_hash, sending.block_height)
        CROSS JOIN LATERAL (
            SELECT coalesce(sum(CASE WHEN mod(turn, 2) = 1 THEN amount ELSE -amount END), 0)
            FROM ledger_entry WHERE subject = sending.id || ':paid'
        ) AS entries (amount)
        WHERE sending.network = %(network)s AND sending.block_height <= %(top)s
          AND signer_id IS NULL AND sending.asset = ANY(%(assets)s)
        """,
        network=network.name,
        assets=list(network.assets),
        top=top,
    )


async def _watches(unit: Unit, network: Network, first: int, top: int) -> list[_Watch]:
    return await unit.rows(
        _Watch,
        f"""
        SELECT payout_id, recipient, asset, units,
               ARRAY({OWN_SENDERS.format("sending.store_id")}) AS own_senders,
               min(block.height) AS first, max(block.height) AS last
        FROM awaited_output AS watch
        JOIN sending USING (id, network)
        JOIN block USING (network)
        JOIN tip USING (network)
        WHERE network = %(network)s AND payout_id IS NOT NULL
          AND block.height BETWEEN %(first)s AND least(%(top)s, confirmed_height)
          AND block.read_at BETWEEN sending.created_at AND watch.until
        GROUP BY payout_id, recipient, asset, units, store_id
        """,
        network=network.name,
        first=first,
        top=top,
    )


async def _disowned(unit: Unit, network: Network) -> list[str]:
    """The transactions that a person has said were not their wallet's."""
    return await unit.column(
        str,
        """
        SELECT output.tx_hash FROM sending
        JOIN flow USING (id)
        JOIN seen_output AS output ON (output.network, output.id) = (sending.network, output_id)
        WHERE sending.network = %(network)s AND repeats IS NOT NULL AND state = 'FAILED'
        """,
        network=network.name,
    )
