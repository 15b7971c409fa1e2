"""Our records against a network's node, as of one named block."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from gateway.chain import transfers
from gateway.chain.addresses import match_keys_after
from gateway.chain.balances import expected_balances
from gateway.chain.matching import wallet_key_in
from gateway.chain.model import Block, Reported, Sighting
from gateway.chain.poll_requests import look_again_at
from gateway.chain.tips import hold_block
from gateway.clearing.sending import funds, signers
from gateway.clearing.sending.blocks import fresh_tip, our_block
from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.core.money import from_base_units, plain
from gateway.infra.db.database import Database
from gateway.infra.db.unit import as_json
from gateway.networks.network import Asset, Header, Network
from gateway.networks.node import NodeError
from gateway.networks.treasury import Treasury, Unreadable

PAGE = 4000

# Both take the first and the last height.
ReadBlocks = Callable[[int, int], Awaitable[Sequence[Block]]]
ReadHeaders = Callable[[int, int], Awaitable[Sequence[Header]]]
LookUp = Callable[[str], Awaitable[Reported | None]]


@dataclass
class Report:
    block: Header
    checked: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class _Receipt(Struct):
    id: str
    units: int
    tx_hash: str
    block_height: int
    block_hash: str


async def named_block(
    database: Database, network: Network, treasury: Treasury | None, height: int | None
) -> Header | None:
    """By default the newest confirmed one whose state a pruned node still has."""
    if (tip := await fresh_tip(database, network)) is None:
        return None
    wanted = max(tip.confirmed_height, tip.height - funds.STATE_DEPTH) if height is None else height
    if treasury:
        await our_block(database, treasury, wanted)
    async with database.unit() as unit:
        block = await hold_block(unit, network.name, wanted)
        if block is None and height is not None:
            raise Invalid("--block", f"block {height} of {network.name} is not among those kept")
        return block or await hold_block(unit, network.name, tip.height)


async def audit_balances(database: Database, treasury: Treasury, block: Header) -> Report:
    network, report = treasury.network, Report(block)
    totals, unread, count, last = Counter[Asset](), Counter[Asset](), 0, ""
    while keys := await _address_page(database, network, last):
        count, last = count + len(keys), keys[-1]
        for asset in network.assets.values():
            actual = await treasury.readable_balances(asset, keys, block.hash)
            unread[asset] += len(keys) - len(actual)
            async with database.unit() as unit:
                expected = await expected_balances(unit, network, asset, keys, block.height)
                # The watcher comes by an old address only once a day.
                differing = [key for key, units in actual.items() if units != expected.get(key, 0)]
                await look_again_at(unit, network, differing, clock.now())
            totals[asset] += sum(actual.values())
            report.faults += [
                f"{key} holds {_shown(actual[key], asset)}, and by our records "
                f"{_shown(expected.get(key, 0), asset)}."
                for key in differing
            ]
    report.faults += [
        f"{asset.symbol} does not tell the balances of {missing} deposit addresses."
        for asset, missing in (+unread).items()
    ]
    held = ", ".join(_shown(units, asset) for asset, units in totals.items() if units)
    report.checked.append(f"{count} deposit addresses hold {held or 'nothing'}.")
    await _audit_own_wallets(database, treasury, report)
    return report


async def _audit_own_wallets(database: Database, treasury: Treasury, report: Report) -> None:
    network, block = treasury.network, report.block
    async with database.unit() as unit:
        lines = await funds.lines_on(unit, network)
    for wallets in lines:
        signer, name = wallets[0], f"{wallets[0].purpose} wallet"
        serials = {each.id: await treasury.count_sent(each.address, block.hash) for each in wallets}
        async with database.unit() as unit:
            state, *_ = [await signers.lock_state(unit, each, network.name) for each in serials]
            booked = await funds.booked_at(unit, network, signer, block.height, serials)
        if signer.purpose == "hot" and serials[signer.id] > state.known_serial:
            report.faults.append(f"The {name} {signer.address} has sent unknown transactions.")
        if booked is None:
            report.checked.append(f"The {name} {signer.address} has transactions to be booked.")
            continue
        for asset in network.assets.values():
            try:
                held = await treasury.balances(
                    asset, [each.address for each in wallets], block.hash
                )
            except Unreadable:
                report.faults.append(
                    f"{asset.symbol} does not tell the balance of the {name} {signer.address}."
                )
                continue
            units = sum(held)
            surplus = from_base_units(units, asset.decimals) - booked[asset.symbol]
            line = f"The {name} {signer.address} holds {_shown(units, asset)}"
            if surplus < 0:
                report.faults.append(f"{line}, and by the books {plain(booked[asset.symbol])}.")
            elif surplus:
                report.checked.append(f"{line}, of which {plain(surplus)} is funding to be booked.")
            elif units:
                report.checked.append(f"{line}.")


async def audit_receipts(
    database: Database,
    network: Network,
    block: Header,
    depth: int,
    read_blocks: ReadBlocks,
    read_headers: ReadHeaders,
) -> Report:
    """The last blocks are read again in full. Of older receipts, the blocks' hashes are checked."""
    report, first = Report(block), max(block.height - depth + 1, 0)
    async with database.unit() as unit:
        recorded = await unit.rows(
            _Receipt,
            """
            SELECT id, units, tx_hash, block_height, block_hash FROM transfer
            WHERE network = %(network)s AND block_height <= %(height)s
            """,
            network=network.name,
            height=block.height,
        )
    on_chain: dict[str, transfers.Row] = {}
    hashes = {}
    for height in range(first, block.height + 1):
        (found,) = await read_blocks(height, height)
        hashes[height] = found.header.hash
        on_chain |= {row.id: row for row in transfers.mined_rows(network, found)}
    if hashes[block.height] != block.hash:
        raise NodeError("it is on another branch than ours")
    for height in {each.block_height for each in recorded} - hashes.keys():
        hashes[height] = (await read_headers(height, height))[0].hash
    for each in recorded:
        row = on_chain.pop(each.id, None)
        is_there = each.block_height < first or (row and row.units == each.units)
        if not is_there or hashes[each.block_height] != each.block_hash:
            amount = _shown(each.units, network.coin)
            report.faults.append(f"{amount} in {each.tx_hash} is recorded, and not on the chain.")
    for row in await _since_issue(database, network, list(on_chain.values())):
        amount = _shown(row.units, network.coin)
        report.faults.append(f"{amount} in {row.tx_hash} is on the chain, and not recorded.")
    total = _shown(sum(each.units for each in recorded), network.coin)
    report.checked.append(f"{len(recorded)} receipts of {total}; blocks from {first} read again.")
    return report


async def audit_feed(
    database: Database, network: Network, step: Header, depth: int, look_up: LookUp
) -> Report:
    """The last transactions that paid a deposit or a payout are looked up again."""
    async with database.unit() as unit:
        recorded = await unit.rows(
            Sighting,
            """
            SELECT tx_hash, match_key, asset, units, block_height FROM transfer
            WHERE network = %(network)s AND block_height <= %(height)s
            UNION ALL
            SELECT tx_hash, recipient, asset, arrived_units, block_height FROM sending
            WHERE network = %(network)s AND block_height <= %(height)s
            ORDER BY block_height DESC
            LIMIT %(depth)s
            """,
            network=network.name,
            height=step.height,
            depth=depth,
        )
    report = Report(step, [f"{len(recorded)} transfers looked up again."])
    for each in recorded:
        found = await look_up(each.tx_hash)
        there = found.sightings if found and found.status == "final" else ()
        paid = wallet_key_in(each.match_key), each.asset, each.units
        if paid not in [(seen.match_key, seen.asset, seen.units) for seen in there]:
            report.faults.append(
                f"{each.asset} in {each.tx_hash} is recorded, and not on the network."
            )
    return report


async def _since_issue(
    database: Database, network: Network, rows: Sequence[transfers.Row]
) -> list[transfers.Row]:
    """Coins that a used wallet had at an address before it was issued are not the gateway's."""
    async with database.unit() as unit:
        ids = await unit.column(
            str,
            """
            SELECT seen.id FROM json_populate_recordset(NULL::transfer, %(rows)s) AS seen
            JOIN deposit_address AS address USING (match_key)
            JOIN block ON block.network = %(network)s AND height = block_height
            WHERE scope = %(scope)s AND issued_at < read_at
            """,
            rows=as_json(rows),
            network=network.name,
            scope=network.scope,
        )
    return [row for row in rows if row.id in ids]


async def _address_page(database: Database, network: Network, after: str) -> list[str]:
    async with database.unit() as unit:
        return await match_keys_after(unit, network.scope, after, PAGE)


def _shown(units: int, asset: Asset) -> str:
    return f"{plain(from_base_units(units, asset.decimals))} {asset.symbol}"
