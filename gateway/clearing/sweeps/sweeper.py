"""Plans and signs the sweeps of one network. Each is then followed as any sending is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.chain.model import Tip
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import (
    Prepared,
    ShortOfGas,
    Signing,
)
from gateway.clearing.settlements.books import wake_settlements
from gateway.clearing.settlements.facts import Holding, lock_money
from gateway.clearing.sweeps import delays
from gateway.clearing.sweeps.delays import BUSY, Pause
from gateway.clearing.sweeps.plan import (
    Batch,
    Candidate,
    Delay,
    Failing,
    Terms,
    plan_batch,
    unless_within_cap,
    unless_worth_a_sweep,
)
from gateway.core import clock
from gateway.core.money import ZERO, from_base_units
from gateway.infra.db.unit import LostRace, Unit, as_json
from gateway.ledger.reading import balance
from gateway.networks.network import Asset
from gateway.networks.treasury import Estimate, Sweepable, Sweeping, Treasury
from gateway.payments.screening.holds import UNSWEEPABLE
from gateway.rates.book import latest_prices
from gateway.stores.stores import Wallet, load_store

# The most valuable ones. Anyone can leave dust at every address that they know.
HOLDINGS_AT_ONCE = 1000
# It is paid once, and serves every later sweep.
DEPLOYMENT_FEE_CAPS = 5
# In one look. So many that fail alone point to the node, and not to the addresses.
MAX_FAILING = 5


class _Waiting(Struct):
    store_id: str
    wallet_id: str


class Held(Holding, kw_only=True):
    address: str
    derivation: dict[str, str]
    max_batch: int | None
    payee_waits: bool = False
    # By the chain, which may have more than the books.
    units: int = 0


@dataclass
class _Look:
    """What one look at a wallet has read from the chain, for all of its batches."""

    signer: Signer
    terms: Terms
    serial: int
    coin_units: int
    sweeping: Sweeping
    assets: Mapping[str, Asset]
    # By payment and asset.
    held: Mapping[tuple[str, str], Held]

    def holdings(self, candidates: Sequence[Candidate]) -> list[Held]:
        return [self.held[each.payment_id, asset] for each in candidates for asset in each.usd]

    async def estimate(self, candidates: Sequence[Candidate]) -> Estimate:
        return await self.sweeping.estimate(
            [
                Sweepable(each.address, each.derivation, self.assets[each.asset], each.units)
                for each in self.holdings(candidates)
            ]
        )


class Sweeper:
    def __init__(self, signing: Signing, treasury: Treasury) -> None:
        self._signing = signing
        self._database = signing.database
        self._treasury = treasury
        self._network = treasury.network

    async def sweep(self, only_new: bool) -> None:
        async with self._database.unit() as unit:
            wallets = await unit.rows(
                _Waiting,
                f"""
                SELECT DISTINCT store_id, wallet_id FROM holding
                WHERE network = %(network)s AND {"is_new" if only_new else "sweep_id IS NULL"}
                """,
                network=self._network.name,
            )
        for waiting in wallets:
            await self._look_at(waiting)

    async def _look_at(self, waiting: _Waiting) -> None:
        name = self._network.name
        async with self._database.unit() as unit:
            signer = await signers.signer_of(unit, waiting.store_id, "gas")
            pause = await delays.pause_of(unit, waiting.wallet_id, name)
            is_busy = pause is not None and pause.code == BUSY.code
            if signer is None or (pause and is_busy and clock.now() < pause.until):
                return
            wallet = (await load_store(unit, waiting.store_id)).wallet(waiting.wallet_id)
            circumstances = await self._circumstances(unit, signer)
            if await self._set_new(unit, wallet, False) and pause and not is_busy:
                await delays.end_pause(unit, wallet.id, name)
                pause = None
        if pause and pause.circumstances == circumstances and clock.now() < pause.until:
            return
        try:
            delay = await self._sweep_wallet(signer, wallet)
        except delays.HINDRANCES as error:
            delay = delays.delay_for(error)
        now = clock.now()
        pause = delays.next_pause(pause, delay, circumstances, self._network, now)
        async with self._database.unit() as unit:
            await self._record(unit, signer, wallet, delay, pause)

    async def _circumstances(self, unit: Unit, signer: Signer) -> str:
        network = self._network
        gas = await balance(unit, signer.store_id, network.name, network.coin.symbol, "gas_wallet")
        limits = network.sweep_fee_cap, network.sweep_threshold_usd, network.max_fee_rate
        return " ".join(map(str, (gas, *limits, sorted(network.assets))))

    async def _sweep_wallet(self, signer: Signer, wallet: Wallet) -> Delay | None:
        network, treasury, coin = self._network, self._treasury, self._network.coin
        if not wallet.can_receive_on(network.name) or signer.livemode != network.livemode:
            return delays.unusable_on(network)
        async with self._database.unit() as unit:
            prices = {k: v.usd for k, v in (await latest_prices(unit, network.assets)).items()}
            held = await self._holdings(unit, signer.store_id, wallet, prices)
        if coin.symbol not in prices:
            return Delay("no_rate", f"There is no price for {coin.symbol}.")
        if not held:
            return None
        terms = Terms(
            coin=coin.symbol,
            usd_per_unit=from_base_units(1, coin.decimals) * prices[coin.symbol],
            threshold_usd=network.sweep_threshold_usd,
            fee_cap=network.sweep_fee_cap,
            limits=treasury.sweep_limits,
        )
        # Before any call to a node, so that money below the threshold costs none.
        delay = unless_worth_a_sweep(_candidates(held, prices), terms)
        if delay and not any(each.max_batch for each in held):
            return delay
        tip = await self._signing.current_tip(treasury)
        try:
            return await self._sweep_at(tip, signer, wallet, held, terms, prices)
        except ShortOfGas as shortage:
            # At the same block, as the gas may have come with the next.
            units = shortage.needs_units
            if await self._signing.is_still_to_inherit(treasury, signer, coin, units, tip):
                return BUSY
            raise

    async def _sweep_at(
        self,
        tip: Tip,
        signer: Signer,
        wallet: Wallet,
        held: list[Held],
        terms: Terms,
        prices: dict[str, Decimal],
    ) -> Delay | None:
        network, treasury, coin = self._network, self._treasury, self._network.coin
        serial = await treasury.count_sent(signer.address, tip.hash)
        if await self._is_busy(signer, serial):
            return BUSY
        held, unreadable = await self._still_there(held, tip)
        if not held:
            return unreadable or delays.GONE
        (coin_units,) = await treasury.balances(coin, [signer.address], tip.hash)
        sweeping = await treasury.sweeping(signer.address, wallet.destination)
        by_place = {(each.payment_id, each.asset): each for each in held}
        look = _Look(signer, terms, serial, coin_units, sweeping, network.assets, by_place)
        if deployment := await sweeping.deployment(tip.hash):
            return await self._deploy(look, deployment, _candidates(held, prices))
        # Those that have been in a failed sweep go apart from the rest, and after them.
        outcomes = []
        for max_batch in sorted({each.max_batch for each in held}, key=self._size, reverse=True):
            some = _candidates([each for each in held if each.max_batch == max_batch], prices)
            outcomes.append(await self._sweep_all(look, some, max_batch))
        outcomes.append(unreadable)
        # Any other reason starts a pause, without which each round would ask the node again.
        found = sorted(filter(None, outcomes), key=lambda each: each.code == "below_threshold")
        return next(iter(found), None)

    async def _deploy(self, look: _Look, cost: Estimate, waiting: list[Candidate]) -> Delay:
        """Without the factory, no sweep can even be estimated."""
        cap = look.terms.fee_cap
        terms = replace(look.terms, fee_cap=max(min(cap * DEPLOYMENT_FEE_CAPS, Decimal(1)), cap))
        if delay := unless_within_cap(Batch(waiting, cost), terms, "The fee to deploy the factory"):
            return delay
        try:
            await self._send(look, cost, [])
        except ShortOfGas as shortage:
            # Whoever sends what is asked for must not be asked again a block later.
            sweep = look.sweeping.guess(cost, min(len(waiting), self._size(None)))
            has, needs = shortage.has_units, shortage.needs_units + sweep
            raise ShortOfGas(look.signer, self._treasury, has, needs) from None
        return BUSY

    async def _sweep_all(
        self, look: _Look, left: list[Candidate], max_batch: int | None
    ) -> Delay | None:
        failures: list[Delay] = []
        limits = look.terms.limits._replace(addresses=self._size(max_batch))
        terms = replace(look.terms, limits=limits)
        if max_batch:
            terms = replace(terms, threshold_usd=ZERO)
        spare = min(look.coin_units, await self._signing.ceiling.fee_units_left(self._network))
        while left and len(failures) < MAX_FAILING:
            terms = replace(terms, spare_units=min(spare, limits.fee_units))
            plan = await plan_batch(left, terms, look.estimate)
            if isinstance(plan, Delay):
                return failures[0] if failures else plan
            if isinstance(plan, Failing):
                await self._set_apart(plan.payment_id)
                failures.append(delays.would_revert(plan.reason))
                left = [each for each in left if each.payment_id != plan.payment_id]
                continue
            await self._send(look, plan.cost, look.holdings(plan.candidates))
            spare -= plan.cost.needed_units
            left = _without(left, plan.candidates)
        return failures[0] if failures else None

    def _size(self, max_batch: int | None) -> int:
        return max_batch or self._treasury.sweep_limits.addresses

    async def _set_apart(self, payment_id: str) -> None:
        async with self._database.unit() as unit:
            await lock_money(unit, [payment_id])
            await unit.execute(
                """
                UPDATE holding SET max_batch = 1
                WHERE payment_id = %(id)s AND network = %(network)s AND sweep_id IS NULL
                """,
                id=payment_id,
                network=self._network.name,
            )

    async def _holdings(
        self, unit: Unit, store_id: str, wallet: Wallet, prices: Mapping[str, Decimal]
    ) -> list[Held]:
        return await unit.rows(
            Held,
            f"""
            SELECT best.*, address, derivation, is_requested AND EXISTS (
                SELECT FROM payment
                WHERE id = best.payment_id AND payee_status = 'pending'
                  -- Once only, or dust could drain the gas wallet.
                  AND NOT EXISTS (
                      SELECT FROM outflow WHERE payment_id = payment.id AND network = %(network)s
                  )
            ) AS payee_waits
            FROM (
                SELECT payment_id, network, asset, store_id, wallet_id, amount, is_requested,
                       max_batch
                FROM holding
                JOIN json_each_text(%(prices)s) AS price ON price.key = asset
                WHERE network = %(network)s AND wallet_id = %(wallet_id)s
                  AND (payment_id, network) NOT IN ({UNSWEEPABLE})
                  AND sweep_id IS NULL AND NOT is_stuck AND NOT is_held_back
                ORDER BY amount * price.value::numeric DESC
                LIMIT %(count)s
            ) AS best
            JOIN deposit_address USING (payment_id)
            WHERE scope = %(scope)s
            """,
            prices=as_json(prices),
            store_id=store_id,
            network=self._network.name,
            scope=self._network.scope,
            wallet_id=wallet.id,
            count=HOLDINGS_AT_ONCE,
        )

    async def _is_busy(self, signer: Signer, mined: int) -> bool:
        """After a reorg, a waiting sweep may be about to move the very same money.

        Payers' authorizations move none of it, and a steady run of them must not stop the sweeps.
        """
        sql = """
            SELECT FROM sending
            WHERE signer_id = %(id)s AND network = %(network)s AND serial >= %(mined)s
              AND purpose <> 'authorization'
        """
        name = self._network.name
        async with self._database.unit() as unit:
            await signers.lock_state(unit, signer.id, name)
            return bool(await unit.execute(sql, id=signer.id, network=name, mined=mined))

    async def _still_there(self, held: Sequence[Held], tip: Tip) -> tuple[list[Held], Delay | None]:
        """Anyone may sweep, and the books learn of it only when that has confirmed."""
        there, unreadable = [], None
        for symbol in {each.asset for each in held}:
            asset, some = self._network.assets[symbol], [h for h in held if h.asset == symbol]
            addresses = [each.address for each in some]
            found = await self._treasury.readable_balances(asset, addresses, tip.hash)
            for each in some:
                if (units := found.get(each.address)) is None:
                    unreadable = delays.would_revert(f"{symbol} does not tell its balances.")
                    continue
                each.units = units
                each.amount = min(each.amount, from_base_units(units, asset.decimals))
                there += [each] if units else []
        return there, unreadable

    async def _send(self, look: _Look, cost: Estimate, batch: Sequence[Held]) -> None:
        prepared = Prepared(look.signer, cost.draft(), look.serial, look.coin_units)
        await self._treasury.get_ready_to_sign()
        async with self._database.unit() as unit:
            await self._sign(unit, prepared, batch)

    async def _sign(self, unit: Unit, prepared: Prepared, batch: Sequence[Held]) -> None:
        signer, network = prepared.signer, self._network.name
        payment_ids = {each.payment_id for each in batch}
        await lock_money(unit, payment_ids)
        state = await signers.lock_state(unit, signer.id, network)
        serial = await signers.first_free_serial(unit, state, prepared.serial)
        sending = Sending(
            id=sendings.id_for(f"{signer.id}:{network}:{serial}"),
            store_id=signer.store_id,
            network=network,
            purpose="sweep" if batch else "deployment",
            created_at=clock.now(),
        )
        taken = await unit.execute(
            f"""
            WITH batch AS MATERIALIZED (
                SELECT payment_id, network, asset
                FROM json_populate_recordset(NULL::holding, %(batch)s)
            )
            UPDATE holding SET sweep_id = %(id)s, is_requested = false
            WHERE payment_id = ANY(ARRAY(SELECT payment_id FROM batch))
              AND (payment_id, network, asset) IN (TABLE batch)
              AND (payment_id, network) NOT IN ({UNSWEEPABLE})
              AND sweep_id IS NULL AND NOT is_stuck AND NOT is_held_back
            """,
            id=sending.id,
            store_id=signer.store_id,
            batch=as_json(batch),
        )
        if taken < len(batch) or (not batch and serial > prepared.serial):
            raise LostRace("another worker is sweeping")
        await self._signing.sign(unit, state, prepared, sending)
        await wake_settlements(unit, payment_ids)

    async def _set_new(self, unit: Unit, wallet: Wallet, is_new: bool) -> int:
        return await unit.execute(
            """
            UPDATE holding SET is_new = %(is_new)s
            WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM holding
                WHERE network = %(network)s AND wallet_id = %(id)s AND is_new <> %(is_new)s
                  AND (is_new OR sweep_id IS NULL)
                LIMIT CASE WHEN %(is_new)s THEN 1 END
                FOR UPDATE SKIP LOCKED
            ))
            """,
            is_new=is_new,
            network=self._network.name,
            id=wallet.id,
        )

    async def _record(
        self,
        unit: Unit,
        signer: Signer,
        wallet: Wallet,
        delay: Delay | None,
        pause: Pause | None,
    ) -> None:
        name = self._network.name
        if delay is None:
            await delays.clear(unit, wallet.id, name)
        else:
            await delays.record(unit, wallet.id, name, delay, pause)
        if delay is BUSY:
            # That passes with the next block, so it is worth another look soon.
            await self._set_new(unit, wallet, True)
        await delays.alert(unit, signer, name, f"{signer.id}:{name}", "unswept", delay)


def _without(candidates: Sequence[Candidate], swept: Sequence[Candidate]) -> list[Candidate]:
    """An address stays if it holds a token that its sweep had no room for."""
    gone = {(each.payment_id, asset) for each in swept for asset in each.usd}
    return [
        replace(each, usd=usd)
        for each in candidates
        if (usd := {a: value for a, value in each.usd.items() if (each.payment_id, a) not in gone})
    ]


def _candidates(held: Sequence[Held], prices: Mapping[str, Decimal]) -> list[Candidate]:
    by_address: defaultdict[str, list[Held]] = defaultdict(list)
    for each in held:
        by_address[each.payment_id].append(each)
    return [
        Candidate(
            payment_id,
            {each.asset: each.amount * prices[each.asset] for each in some},
            any(each.is_requested for each in some),
            any(each.payee_waits for each in some),
        )
        for payment_id, some in by_address.items()
    ]
