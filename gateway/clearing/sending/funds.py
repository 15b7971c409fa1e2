"""Holds the gas and hot wallets' balances against the books, and books what no block showed.

A wallet and the retired ones that it replaces share an account, so they are counted together.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import islice

from gateway.chain.changes import has_reorg_mark
from gateway.chain.model import Tip
from gateway.chain.tips import hold_block
from gateway.clearing.sending import moves, signers
from gateway.clearing.sending.blocks import our_block
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Observation, Signer, SignerState
from gateway.clearing.sending.signing import Signing
from gateway.core import clock
from gateway.core.money import ZERO, from_base_units, plain
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.ledger.model import Account, Posting
from gateway.ledger.posting import last_entries, restate, standing
from gateway.ledger.reading import amount_in, balance, balances
from gateway.networks.network import Network
from gateway.networks.treasury import Treasury

# Pruned nodes keep the state of about this many blocks, which may not reach a confirmed one.
STATE_DEPTH = 32
# At every so many looks, a hot wallet's serial and the usual fee are read even with no news.
REFRESH_EVERY = 24


def account_of(signer: Signer) -> Account:
    return moves.ACCOUNTS[signer.purpose]


async def lines_on(unit: Unit, network: Network) -> list[list[Signer]]:
    """Each wallet that is in use, followed by those that it replaces."""
    lines = {(s.store_id, s.purpose): [s] for s in await signers.signers_on(unit, network)}
    for retired in await signers.signers_on(unit, network, retired=True):
        lines.get((retired.store_id, retired.purpose), []).append(retired)
    return list(lines.values())


def _addresses(lines: Sequence[Sequence[Signer]]) -> list[str]:
    return [signer.address for line in lines for signer in line]


def _totals(lines: Sequence[Sequence[Signer]], units: Iterable[int | None]) -> list[int | None]:
    """`units` are those of `_addresses`. A total is unknown if one of its parts is."""
    rest = iter(units)
    parts = [list(islice(rest, len(line))) for line in lines]
    return [None if None in each else sum(filter(None, each)) for each in parts]


class FundsWatch:
    """One call tells whether the wallets have anything that the books lack."""

    def __init__(self, signing: Signing, treasury: Treasury) -> None:
        self._signing = signing
        self._treasury = treasury
        # By signer, when its state was last refreshed.
        self._checked_at: dict[str, datetime] = {}
        # What the last look found can be booked once this block is confirmed.
        self._due_height: int | None = None

    def is_due(self, confirmed_height: int | None) -> bool:
        return self._due_height is not None and self._due_height <= (confirmed_height or 0)

    async def look(self, is_funded: bool = False) -> None:
        network, now = self._treasury.network, clock.now()
        was_waiting, self._due_height = self._due_height is not None, None
        async with self._signing.database.unit() as unit:
            lines = await lines_on(unit, network)
        wallets = [line[0] for line in lines]
        table = await self._treasury.latest_balances(_addresses(lines))
        by_asset = [_totals(lines, column) for column in zip(*table, strict=True)]
        async with self._signing.database.unit() as unit:
            news = [
                await self._has_news(unit, signer, dict(zip(network.assets, row, strict=True)))
                for signer, *row in zip(wallets, *by_asset, strict=True)
            ]
        if any(news) or is_funded:
            tip = await self._signing.current_tip(self._treasury)
            await _check_funds(self._signing, self._treasury, tip)
            # Once only, so that a difference that lasts costs no more than two looks a round.
            self._due_height = None if was_waiting else tip.height
            self._checked_at = dict.fromkeys([signer.id for signer in wallets], now)

    async def _has_news(self, unit: Unit, signer: Signer, held: dict[str, int | None]) -> bool:
        network, booked = self._treasury.network, await balances(unit, signer.store_id)
        surpluses = [
            from_base_units(units, asset.decimals)
            - amount_in(booked, network.name, asset.symbol, account_of(signer))
            for asset in network.assets.values()
            if (units := held[asset.symbol]) is not None
        ]
        if signer.purpose == "gas":
            # A sweep's fee is booked with its confirmation, which needs no look of ours.
            return max(surpluses) > 0 or (
                min(surpluses) < 0 and not await _has_unconfirmed(unit, signer, network)
            )
        state = await signers.state_of(unit, signer.id, network.name)
        age = clock.now() - self._checked_at.get(signer.id, clock.EPOCH)
        is_due = age.total_seconds() > REFRESH_EVERY * network.funds_check_seconds
        return any(surpluses) or is_due or state is None or state.frozen == "restored"


async def _has_unconfirmed(unit: Unit, signer: Signer, network: Network) -> bool:
    sql = (
        "SELECT FROM sending WHERE network = %(n)s AND signer_id = %(id)s AND block_height IS NULL"
    )
    return bool(await unit.execute(sql, n=network.name, id=signer.id))


async def _check_funds(signing: Signing, treasury: Treasury, tip: Tip) -> None:
    network = treasury.network
    height = (
        tip.confirmed_height if tip.height - tip.confirmed_height <= STATE_DEPTH else tip.height
    )
    async with signing.database.unit() as unit:
        lines = await lines_on(unit, network)
        funded = await _funded_stores(unit, network)
    if (block := await our_block(signing.database, treasury, height)) is None:
        return
    block_hash = block.hash
    units: dict[str, dict[str, int]] = {line[0].id: {} for line in lines}
    for asset in network.assets.values():
        found = await treasury.readable_balances(asset, _addresses(lines), block_hash)
        totals = _totals(lines, map(found.get, _addresses(lines)))
        for line, held in zip(lines, totals, strict=True):
            if held is not None:
                units[line[0].id][asset.symbol] = held
    for signer, *earlier in lines:
        if signer.purpose == "hot":
            await _check_hot_wallet(signing, treasury, signer, earlier, tip, units[signer.id])
        elif signer.store_id not in funded and not any(units[signer.id].values()):
            continue
        serial = await treasury.count_sent(signer.address, block_hash)
        serials = {each.id: await treasury.count_sent(each.address, block_hash) for each in earlier}
        latest = Observation(height, block_hash, serial, units[signer.id], serials)
        async with signing.database.unit() as unit:
            await _take_in(unit, network, signer, tip, latest)


async def booked_at(
    unit: Unit, network: Network, signer: Signer, height: int, serials: Mapping[str, int]
) -> dict[str, Decimal] | None:
    """What the books give the wallet at that block. None while they trail its transactions.

    `serials` are its own and its predecessors', by id. The caller has locked their states.
    """
    others = await unit.rows(
        Sending,
        """
        SELECT {fields} FROM sending
        WHERE network = %(network)s AND signer_id = ANY(%(ids)s)
          AND (block_height IS NULL OR block_height > %(height)s)
          -- One that Failure review has given up on must not stop the books for good.
          AND (block_height IS NOT NULL OR (
              SELECT status FROM failure WHERE flow_id = sending.id ORDER BY id DESC LIMIT 1
          ) IS DISTINCT FROM 'closed')
        """,
        network=network.name,
        ids=list(serials),
        height=height,
    )
    if any((each.serial or 0) < serials[each.signer_id or ""] for each in others):
        return None
    await moves.lock_moves(unit, network)
    store_id, account = signer.store_id, account_of(signer)
    since = await moves.booked_after(unit, network, store_id, signer.purpose, height)
    booked = {
        asset.symbol: await balance(unit, store_id, network.name, asset.symbol, account)
        - since.get(asset.symbol, ZERO)
        for asset in network.assets.values()
    }
    later = await last_entries(unit, [subject for each in others for subject in each.subjects])
    for entry in standing(later).values():
        if entry.asset in booked:
            booked[entry.asset] += entry.amount
    return booked


async def _funded_stores(unit: Unit, network: Network) -> list[str]:
    sql = "SELECT store_id FROM ledger_balance WHERE network = %(name)s AND account = 'gas_wallet'"
    return await unit.column(str, sql, name=network.name)


async def _check_hot_wallet(
    signing: Signing,
    treasury: Treasury,
    signer: Signer,
    earlier: Sequence[Signer],
    tip: Tip,
    held: dict[str, int],
) -> None:
    serials = (
        await treasury.count_sent(signer.address, tip.hash),
        await treasury.count_sent(signer.address, None),
    )
    assets = [treasury.network.assets[symbol] for symbol, units in held.items() if units]
    usual_fee = await treasury.usual_fee_units(signer.address, assets)
    sent_by = [(each, await treasury.count_sent(each.address, None)) for each in earlier]
    async with signing.database.unit() as unit:
        state = await signers.lock_state(unit, signer.id, tip.network)
        # Only after a restore, or whoever has an old key could freeze payouts at will.
        for old, count in sent_by if state.frozen == "restored" else ():
            if count > (await signers.lock_state(unit, old.id, tip.network)).known_serial:
                await signers.freeze(unit, old, state, clock.now())
        await signers.freeze_if_used_elsewhere(unit, signer, state, serials, clock.now())
        if state.frozen == "restored" and state.frozen_at and tip.synced_after(state.frozen_at):
            state.frozen = state.frozen_at = None
        state.usual_fee_units = usual_fee
        await signers.store_state(unit, state)


async def _take_in(
    unit: Unit, network: Network, signer: Signer, tip: Tip, latest: Observation
) -> None:
    """An observation is kept until its block is confirmed, and is booked then."""
    state = await signers.lock_state(unit, signer.id, network.name)
    kept = state.observation
    for observation in (kept, latest):
        if observation and state.funds_booked_to < observation.height <= tip.confirmed_height:
            await _book(unit, network, signer, state, observation, clock.now())
    if kept is None or kept.height <= tip.confirmed_height:
        state.observation = latest if latest.height > tip.confirmed_height else None
    await signers.store_state(unit, state)


async def _book(
    unit: Unit,
    network: Network,
    signer: Signer,
    state: SignerState,
    seen: Observation,
    now: datetime,
) -> None:
    block = await hold_block(unit, network.name, seen.height)
    is_reorging = await has_reorg_mark(unit, network.name)
    if block is None or block.hash != seen.block_hash or is_reorging:
        return
    for signer_id in sorted(seen.earlier_serials):
        await signers.lock_state(unit, signer_id, network.name)
    await moves.book_moves(unit, network, now)
    serials = {signer.id: seen.serial, **seen.earlier_serials}
    if (booked := await booked_at(unit, network, signer, seen.height, serials)) is None:
        return
    state.funds_booked_to, account, postings = seen.height, account_of(signer), []
    for symbol in booked.keys() & seen.units.keys():
        asset = network.assets[symbol]
        change = from_base_units(seen.units[symbol], asset.decimals) - booked[symbol]
        if change:
            postings.append(
                Posting(
                    subject=f"{signer.id}:{network.name}:{symbol}:{seen.height}:funding",
                    store_id=signer.store_id,
                    kind="funding",
                    network=network.name,
                    asset=symbol,
                    amount=abs(change),
                    credit="funding" if change > 0 else account,
                    debit=account if change > 0 else "funding",
                    occurred_at=block.time,
                )
            )
        # Coin leaves only with a serial, which has its own check. A token can go by a permit.
        if change < 0 and asset.contract:
            message = (
                f"{plain(-change)} {symbol} has left the {signer.purpose} wallet on "
                f"{network.title} with no transaction of this gateway's."
            )
            store_id, kind = signer.store_id, "funds_missing"
            raise_alert(
                unit,
                store_id,
                signer.livemode,
                kind,
                message,
                now,
                link="/balances",
                network=network.name,
            )
    await restate(unit, {}, postings, now)
