"""One look at one asset of a converter: books what has left it, and moves on what has not."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

from gateway.chain.changes import has_reorg_mark
from gateway.chain.model import Tip
from gateway.chain.poll_requests import request_poll
from gateway.chain.tips import first_kept_height, hold_block
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.blocks import our_block
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import Prepared, Signing
from gateway.clearing.settlements.lots import STUCK
from gateway.clearing.swaps import books, rules
from gateway.clearing.swaps.model import HERE, Conversion, Release, releases_of
from gateway.clearing.swaps.rules import NoSwap
from gateway.clearing.swaps.setting import terms_of
from gateway.clearing.sweeps.delays import BUSY
from gateway.clearing.sweeps.plan import Batch, Candidate, Delay, Terms, unless_within_cap
from gateway.clearing.sweeps.sweeper import DEPLOYMENT_FEE_CAPS
from gateway.core import clock
from gateway.core.money import ZERO, from_base_units
from gateway.infra.db.unit import LostRace
from gateway.networks.catalog import Catalog
from gateway.networks.converting import Order, Standing
from gateway.networks.node import NodeError
from gateway.networks.treasury import Estimate, Treasury, WouldRevert
from gateway.rates.book import latest_prices
from gateway.stores.stores import Store

CONFIRMING = Delay("confirming", "It has left the converter, and waits for confirmations.")


@dataclass(frozen=True)
class Means:
    signing: Signing
    treasury: Treasury
    catalog: Catalog
    max_price_age: timedelta


class Look:
    def __init__(
        self, means: Means, store: Store, signer: Signer, conversion: Conversion, tip: Tip
    ) -> None:
        self._means, self._store, self._signer = means, store, signer
        self._conversion, self._tip = conversion, tip
        self._database, self._treasury = means.signing.database, means.treasury
        self._network = means.treasury.network
        self._asset = self._network.assets[conversion.asset]
        self._wallet = store.wallet(conversion.wallet_id)
        self._terms = terms_of(self._wallet)
        self._converter = self._treasury.converter(self._terms)
        self._usd: dict[str, Decimal] = {}
        self._units = self._serial = 0

    async def run(self) -> Delay | None:
        """None if nothing is left to wait for."""
        standing = await self._converter.standing(self._asset, self._tip.hash)
        try:
            waiting = await self._book(standing)
        except NodeError as error:
            # The money need not wait for the books.
            waiting = Delay("no_node", f"What left the converter cannot be read: {error}")
        async with self._database.unit() as unit:
            sql = f"SELECT FROM lot WHERE {HERE} AND is_open LIMIT 1"
            if not await unit.execute(sql, **self._conversion.place):
                return waiting
        delay = await self._move_on(standing)
        return delay if delay is BUSY else waiting or delay

    async def _book(self, standing: Standing | None) -> Delay | None:
        name, conversion, now = self._network.name, self._conversion, clock.now()
        async with self._database.unit() as unit:
            known = await books.booked_height(unit, conversion)
        new: list[Release] = []
        hashes: dict[int, str] = {}
        height = last_height = standing.last_height if standing else 0
        while height > known:
            found, before = await self._converter.releases_in(self._asset, height)
            if height <= self._tip.confirmed_height:
                block = await our_block(self._database, self._treasury, height)
                block = block or (await self._treasury.headers([height]))[0]
                hashes[height] = found[0].block_hash
                new += releases_of(conversion, self._asset, block, found, self._reason(standing))
            height = before
        if new:
            async with self._database.unit() as unit:
                await books.book_sweeps_up_to(
                    unit, self._means.catalog, conversion, max(hashes), now
                )
        async with self._database.unit() as unit:
            for height, block_hash in hashes.items():
                ours = await hold_block(unit, name, height)
                # One below the blocks that are kept is taken on trust.
                is_forgotten = not ours and height < await first_kept_height(unit, name)
                if not (is_forgotten or (ours and ours.hash == block_hash)):
                    raise NodeError("its log is from a block that is not on our chain")
            # Dealing with a reorg undoes all above it, so that has to come first.
            if new and await has_reorg_mark(unit, name):
                return BUSY
            await books.book(unit, self._means.catalog, self._store, conversion, new, now)
            if standing and standing.has_pool:
                await books.tell_of_fall_backs(unit, self._store, new, now)
            if last_height > self._tip.confirmed_height:
                request_poll(unit, name, now)
                return CONFIRMING
        return None

    def _reason(self, standing: Standing | None) -> str | None:
        """For what is passed on unswapped."""
        symbol, stablecoin = self._asset.symbol, self._terms.stablecoin
        if symbol == stablecoin:
            return None
        if standing and not standing.has_pool:
            return f"There is no pool for {symbol} and {stablecoin} on {self._network.title}."
        return self._conversion.refusal or "Someone passed it on before the gateway swapped it."

    async def _move_on(self, standing: Standing | None) -> Delay:
        treasury, tip, coin = self._treasury, self._tip, self._network.coin
        if standing:
            self._units = standing.units
        else:
            (self._units,) = await treasury.balances(
                self._asset, [self._wallet.destination], tip.hash
            )
        if not self._units:
            return CONFIRMING
        self._serial = await treasury.count_sent(self._signer.address, tip.hash)
        async with self._database.unit() as unit:
            # Its sweep may have further batches, and one swap is to serve them all.
            state = await signers.lock_state(unit, self._signer.id, self._network.name)
            if await signers.first_free_serial(unit, state, self._serial) > self._serial:
                return BUSY
            prices = await latest_prices(unit, self._network.assets)
        self._usd = {symbol: price.usd for symbol, price in prices.items()}
        if unpriced := {coin.symbol, self._asset.symbol} - prices.keys():
            return Delay("no_rate", f"There is no price for {min(unpriced)}.")
        if standing is None:
            return await self._send("deploy")
        if standing.has_pool:
            since = clock.now() - self._means.max_price_age
            fresh = {key: each.usd for key, each in prices.items() if each.checked_at >= since}
            try:
                return await self._swap(standing, fresh)
            except (NoSwap, WouldRevert) as why:
                self._conversion.refusal = str(why)
            if not standing.has_notice:
                return await self._send("give notice")
            if not standing.passable_units:
                then = "It goes on unswapped unless that changes in time."
                return Delay("no_swap", f"{self._conversion.refusal} {then}")
        try:
            return await self._send("pass on")
        except WouldRevert as error:
            return Delay(STUCK, f"It cannot leave the converter. It may be frozen: {error}")

    async def _swap(self, standing: Standing, fresh: dict[str, Decimal]) -> Delay:
        conversion, terms = self._conversion, self._terms
        if conversion.tried_after != standing.last_height:
            conversion.tries, conversion.tried_after = 0, standing.last_height
        if conversion.tries >= rules.MOST_TRIES:
            raise NoSwap(f"{conversion.tries} swaps were sent, and none went through.")
        rules.check_market(self._asset, terms, fresh)
        stablecoin = self._network.assets[terms.stablecoin]
        quoted = await self._converter.quote(self._asset, self._tip.hash)
        rate = rules.least_rate(
            (self._asset, self._units), (stablecoin, quoted), terms.band_percent, fresh
        )
        if (delay := await self._send("swap", rate)) is not BUSY:
            raise NoSwap(delay.detail)
        return delay

    async def _send(self, order: Order, least_rate: Fraction = Fraction(0)) -> Delay:
        signer, network, conversion = self._signer, self._network, self._conversion
        cost = await self._converter.estimate(signer.address, order, self._asset, least_rate)
        if delay := self._unless_within_cap(order, cost):
            return delay
        (coin_units,) = await self._treasury.balances(
            network.coin, [signer.address], self._tip.hash
        )
        signing, needed = self._means.signing, cost.needed_units
        if coin_units < needed and await signing.is_still_to_inherit(
            self._treasury, signer, network.coin, needed, self._tip
        ):
            return BUSY
        prepared = Prepared(signer, cost.draft(), self._serial, coin_units)
        await self._treasury.get_ready_to_sign()
        async with self._database.unit() as unit:
            state = await signers.lock_state(unit, signer.id, network.name)
            if await signers.first_free_serial(unit, state, self._serial) > self._serial:
                raise LostRace("another worker has signed meanwhile")
            sending = Sending(
                id=sendings.id_for(f"{signer.id}:{network.name}:{self._serial}"),
                store_id=signer.store_id,
                network=network.name,
                purpose="deployment" if order == "deploy" else "swap",
                created_at=clock.now(),
            )
            await signing.sign(unit, state, prepared, sending)
            # With the signature, so that no crash loses the count or the reason.
            await unit.execute(
                f"""
                UPDATE conversion
                SET tries = %(tries)s, tried_after = %(after)s, refusal = %(refusal)s,
                    is_requested = is_requested AND %(goes_on)s
                WHERE {HERE}
                """,
                **conversion.place,
                tries=conversion.tries + (order == "swap"),
                after=conversion.tried_after,
                refusal=conversion.refusal,
                goes_on=order in ("deploy", "give notice"),
            )
        return BUSY

    def _unless_within_cap(self, order: Order, cost: Estimate) -> Delay | None:
        """The same cap as a sweep's, and the factory's for a deployment."""
        network, asset, cap = self._network, self._asset, self._network.sweep_fee_cap
        if order == "deploy":
            cap = max(min(cap * DEPLOYMENT_FEE_CAPS, Decimal(1)), cap)
        terms = Terms(
            coin=network.coin.symbol,
            usd_per_unit=from_base_units(1, network.coin.decimals) * self._usd[network.coin.symbol],
            threshold_usd=ZERO,
            fee_cap=cap,
            limits=self._treasury.sweep_limits,
        )
        usd = from_base_units(self._units, asset.decimals) * self._usd[asset.symbol]
        held = Candidate("", {asset.symbol: usd}, self._conversion.is_requested)
        return unless_within_cap(Batch([held], cost), terms, _FEES[order])


_FEES: dict[Order, str] = {
    "deploy": "The fee to deploy the converter",
    "swap": "The swap's network fee",
    "give notice": "The fee to pass it on",
    "pass on": "The fee to pass it on",
}
