"""What payers do, and what the shop does about it. Each order draws one of these by weight."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from tests.simulation.chains.chain import BLOCK_SECONDS, DEEPEST_REORG
from tests.simulation.chains.evm import units_of
from tests.simulation.chains.inventions import Invention
from tests.simulation.journal import journal
from tests.simulation.model.facts import PAID, USD_PRICES, Order
from tests.simulation.shop import Refused
from tests.support.outside.agent import JSON, header_for, submission

DAY = 86_400
# Less than the age at which a head is taken for stale.
PAUSE_SECONDS = 45
# How long a lie waits to be heard, and is then kept up. Together they are far less than the time
# for which the gateway waits for a second node's word.
UNHEARD_SECONDS, LYING_SECONDS = 7, 8
X402_ATTEMPTS, SIGNED_FOR_SECONDS = 10, 60
CHAIN_IDS = {"dev-a": "eip155:31337", "dev-b": "eip155:31338"}
BEHAVIOURS = {}


def behaviour(weight):
    def register(function):
        BEHAVIOURS[function.__name__] = weight
        return function

    return register


class Payer:
    def __init__(self, number, behaviour, shop, merchant, world, random):
        self._number, self._behaviour, self._merchant = number, behaviour, merchant
        self._shop, self._random = shop, random
        self._chains = chains = world.chains
        self._nodes, self._market, self._tally = world.nodes, world.market, world.tally
        self._feeds = world.feeds
        self._evm = [name for name in shop.store.chains if "ETH" in chains[name].assets]

    async def play(self):
        try:
            await getattr(self, self._behaviour)()
        except Refused as refusal:
            # On a slow machine, a payment can expire before its coin is picked.
            if refusal.code != "payment_closed":
                raise
        journal.info("order %d is over: %s", self._number, self._behaviour)

    @behaviour(30)
    async def exactly(self):
        await self._order()
        await self._pay()

    @behaviour(4)
    async def at_the_edge_of_the_tolerance(self):
        await self._order(assets=["USDC", "USDT"], currency="USD")
        edge = self._shop.store.tolerance + self._random.choice([0, Decimal("0.0001")])
        await self._pay(1 + self._random.choice([edge, -edge]))

    @behaviour(6)
    async def short(self):
        await self._order(self._random.choice([DAY, self._soon()]))
        await self._pay(self._share(10, 95))

    @behaviour(10)
    async def in_parts(self):
        await self._order()
        parts = self._random.randint(2, 4)
        for _ in range(parts):
            await self._pay(Decimal(1) / parts)
            await self._pause(3)

    @behaviour(3)
    async def in_two_equal_transfers_at_once(self):
        await self._order(assets=["USDC", "LTC"])
        await self._pay(Decimal("0.5"), route="twice")

    @behaviour(5)
    async def over(self):
        await self._order()
        await self._pay(self._share(105, 250))

    @behaviour(3)
    async def twice(self):
        await self._order()
        await self._pay()
        await self._pause(6)
        await self._pay()

    @behaviour(5)
    async def late(self):
        await self._order(self._soon())
        await self._until_deadline(self._random.uniform(1.5, 5))
        await self._pay()

    @behaviour(5)
    async def at_the_last_moment(self):
        await self._order(self._soon())
        await self._until_deadline(self._random.uniform(-2.5, 0.5))
        await self._pay(wait_blocks=self._random.choice([0, 0, 3]))

    @behaviour(1.5)
    async def in_time_with_too_low_a_fee(self):
        await self._order(10, assets=self._where_the_mempool_is_watched())
        await self._pay(wait_blocks=25)

    @behaviour(2)
    async def half_in_time_and_half_late(self):
        await self._order(self._soon())
        await self._pay(Decimal("0.5"))
        await self._until_deadline(1.5)
        await self._pay(Decimal("0.5"))

    @behaviour(3)
    async def never(self):
        await self._order(self._soon())

    @behaviour(5)
    async def on_the_wrong_network(self):
        await self._order(assets=["ETH", "USDC", "USDT"])
        await self._pay(network={"dev-a": "dev-b", "dev-b": "dev-a"}[self._quote["network"]])

    @behaviour(2)
    async def in_another_asset(self):
        await self._order(assets=["USDC"])
        await self._pay(asset=self._random.choice(["ETH", "USDT"]))

    @behaviour(2)
    async def after_asking_again_for_each_coin(self):
        """Prices move meanwhile, and the payer takes whichever quote."""
        await self._order(assets=["ETH", "USDC"])
        for asset in ("ETH", "USDC", self._random.choice(["ETH", "USDC"])):
            await self._pause(2)
            path = f"/payment/reference/{self._current.reference_id}/quote"
            payment = await self._shop.post(path, network=self._chain.name, asset=asset)
        self._quote = payment["quote"]
        await self._pay()

    @behaviour(3)
    async def and_a_stranger_sweeps(self):
        """In the same block, so that no balance ever shows the money, or some blocks later."""
        await self._order(assets=["ETH", "USDC", "USDT"])
        await self._pay(route=self._any_route())
        await self._sweep(wait_blocks=self._random.choice([0, 0, 1, 2, 5]))

    @behaviour(2)
    async def again_as_a_stranger_sweeps(self):
        """The same amount, so that a block with a sweep and a deposit can change no balance."""
        await self._order(assets=["ETH", "USDC", "USDT"])
        await (await self._pay()).was_mined.wait()
        if self._random.random() < 0.5:
            await (await self._sweep()).was_mined.wait()
        await self._pause(6)
        await self._pay(route=self._any_route())
        await self._sweep(self._random.choice(["sweep", "sweep first"]))

    @behaviour(0.5)
    async def never_though_a_node_shows_a_deposit(self):
        await self._invent(has_transaction=True)

    @behaviour(0.3)
    async def never_though_a_node_shows_a_balance(self):
        await self._invent(has_transaction=False)

    @behaviour(5)
    async def through_a_contract(self):
        await self._order(assets=["ETH"])
        parts = self._random.randint(1, 2)
        for _ in range(parts):
            route = self._random.choice(["contract", "half undone"])
            await self._pay(Decimal(1) / parts, route=route)
            await self._pause(4)

    @behaviour(3)
    async def with_what_does_not_count(self):
        await self._order(assets=["ETH", "USDC", "USDT"])
        await self._pay(route="failing")
        await self._pay(asset="counterfeit")
        await self._pay(Decimal(0))
        await self._pay(Decimal("0.00001"))
        if self._random.random() < 0.5:
            await self._pay()

    @behaviour(4)
    async def and_replaces_the_transaction(self):
        await self._order(assets=self._where_the_mempool_is_watched())
        sending = await self._pay(wait_blocks=5)
        await self._pause(2)
        await self._chain.replace(sending, self._random.choice(["bump", "double-spend"]))

    @behaviour(0.5)
    async def and_takes_it_back_once_paid(self):
        await self._order()
        sending = await self._pay()
        await sending.was_mined.wait()
        await self._wait_for(PAID, (DEEPEST_REORG - 2) * BLOCK_SECONDS)
        await self._chain.take_back(sending)

    @behaviour(0.03)
    async def and_takes_it_back_once_booked(self):
        """The chain waits for the gateway, so that even a slow machine gets a reversal."""
        await self._order(has_tag=False)
        sending = await self._pay(is_honest=True)
        await sending.was_mined.wait()
        reference_id = self._current.reference_id
        with self._chain.paused():
            for _ in range(PAUSE_SECONDS * 2):
                if await self._shop.items("/settlement", reference_id=reference_id):
                    break
                while (sending.height or math.inf) > self._chain.witness.final_height:
                    await self._chain.mine()
                await asyncio.sleep(0.5)
            await self._chain.take_back(sending)

    @behaviour(2)
    async def while_the_shop_cancels(self):
        await self._order()
        paying = asyncio.create_task(self._pay_after_a_pause())
        await self._pause(3)
        await self._ask("cancel", f"/payment/reference/{self._current.reference_id}/cancel")
        await paying

    @behaviour(2)
    async def for_an_order_that_is_replaced(self):
        customer = {"customer_id": f"customer-{self._number}"}
        await self._order(**customer)
        await self._pay_after_a_pause()
        await self._pause(2)
        first = self._current
        first.asked.add("replace")
        while "replace" not in first.granted:
            try:
                await self._order(**customer)
                first.granted.add("replace")
            except Refused as refusal:
                if refusal.code != "deposit_confirming":
                    raise
                await asyncio.sleep(1)
                if self._random.random() < 0.3:
                    return
        await self._pay()

    @behaviour(2)
    async def short_and_the_shop_accepts(self):
        await self._order(self._soon())
        await self._pay(self._share(80, 95))
        await self._wait_for(["CANCELLED"])
        while True:
            restores = len(self._shop.store.lost_times)
            found = await self._shop.items("/follow-up", reference_id=self._current.reference_id)
            try:
                for each in found[:1]:
                    await self._ask("accept", f"/follow-up/{each['id']}/accept", note="Near enough")
                return
            except Refused as refusal:
                # It was opened after the backup, and a restore has lost it since it was listed.
                if refusal.status != 404 or len(self._shop.store.lost_times) == restores:
                    raise

    @behaviour(2)
    async def over_and_gets_the_excess_back(self):
        await self._order()
        await self._wait_until_refundable(await self._pay(self._share(120, 200)))
        await self._refund(portion="excess")

    @behaviour(2)
    async def and_is_refunded_by_two_clerks_at_once(self):
        await self._order()
        await self._wait_until_refundable(await self._pay())
        await asyncio.gather(self._refund(), self._refund())

    @behaviour(1)
    async def short_and_is_refunded(self):
        await self._order(self._soon())
        await self._pay(self._share(20, 80))
        await self._wait_for(["CANCELLED"])
        await self._refund()

    @behaviour(5)
    async def by_signature(self):
        await self._order(assets=["USDC"])
        await self._present(await self._sign())

    @behaviour(1)
    async def by_signature_and_by_transfer(self):
        await self._order(assets=["USDC"])
        await asyncio.gather(self._present(await self._sign()), self._pay_after_a_pause())

    @behaviour(1)
    async def by_signature_while_the_shop_cancels(self):
        await self._order(assets=["USDC"])
        paying = asyncio.create_task(self._present(await self._sign()))
        await self._pause(4)
        await self._ask("cancel", f"/payment/reference/{self._current.reference_id}/cancel")
        await paying

    @behaviour(2)
    async def by_a_signature_that_a_stranger_submits_or_its_payer_cancels(self):
        await self._order(assets=["USDC"])
        signed = await self._sign(cheats=True)
        paying = asyncio.create_task(self._present(signed))
        await self._wait_until(lambda payment: payment.get("deposits"), 20)
        if signed and self._latest().get("deposits"):
            calls = [submission(signed), submission(signed), self._agent.cancellation(signed)]
            await self._chain.submit(self._random.choice(calls))
        await paying

    async def _sign(self, cheats=False):
        """None if no offer is to be had, as while its network lags."""
        for _ in range(X402_ATTEMPTS):
            status, asked = await self._shop.visit(self._current.reference_id, JSON)
            for offer in asked["accepts"] if status == 402 else ():
                if offer["network"] == CHAIN_IDS[self._chain.name]:
                    # A payer whose authorization has failed is barred, so cheats keep apart.
                    self._agent = self._random.choice(self._chain.agents[cheats::2])
                    signed = self._agent.sign(offer, SIGNED_FOR_SECONDS)
                    nonce = signed["payload"]["authorization"]["nonce"]
                    order = self._current.address.lower(), time.time()
                    self._chain.witness.authorizations[nonce] = order
                    return signed
            await asyncio.sleep(1)
        return None

    async def _present(self, signed):
        """Again and again, until there is a clear answer."""
        for _ in range(X402_ATTEMPTS) if signed else ():
            status, _ = await self._shop.visit(self._current.reference_id, header_for(signed))
            if status in (200, 402, 409):
                self._tally[f"signatures answered with {status}"] += 1
                return
            await asyncio.sleep(0.5)

    async def _wait_until_refundable(self, sending):
        """Some clerks try as soon as it is paid, which may be too soon."""
        flag = self._random.choice(["paid", "final", "final"])
        await self._wait_until(lambda payment: payment.get(flag) or sending.is_taken_back)

    async def _sweep(self, route="sweep", **how):
        self._tally["sweeps by strangers"] += 1
        address = self._quote["address"]
        return await self._chain.send(address, "ETH", Decimal(0), route, is_honest=True, **how)

    def _any_route(self):
        return self._random.choice(
            ["direct", "contract" if self._quote["asset"] == "ETH" else "direct"]
        )

    async def _invent(self, has_transaction):
        """A lie that the watcher does not hear, as it has changed nodes, is tried anew."""
        for _ in range(2):
            await self._order(assets=["ETH", "USDC", "USDT"])
            if await self._lie(
                "0x" + self._random.randbytes(32).hex() if has_transaction else None
            ):
                return

    async def _lie(self, tx_hash):
        """The node in use keeps it up for so long that the money would be final."""
        chain, asset = self._chain, self._quote["asset"]
        node = max(self._nodes[chain.name], key=lambda each: each.asked_for_balances_at[0])
        units = units_of(asset, Decimal(self._quote["amount"]))
        address, height = self._quote["address"].lower(), chain.height + 1
        invention = Invention(address, chain.token(asset), units, height, tx_hash)
        journal.info("[%s] %s has %s", chain.name, node.meter.plan.name, invention)
        node.inventions.append(invention)
        await self._wait_until(lambda payment: payment.get("deposits"), UNHEARD_SECONDS)
        if was_heard := bool(self._latest().get("deposits")):
            await asyncio.sleep(LYING_SECONDS)
        node.inventions.remove(invention)
        self._tally["invented deposits"] += 1
        self._tally["invented deposits that the gateway listed"] += was_heard
        return was_heard

    async def _refund(self, **what):
        reference_id = self._current.reference_id
        await self._merchant.refund(reference_id, self._quote["network"], self._random, **what)

    async def _order(self, seconds=DAY, assets=None, currency=None, has_tag=None, **fields):
        shop, random = self._shop, self._random
        chain, asset = random.choice(
            [each for each in self._choices(has_tag) if assets is None or each[1] in assets]
        )
        amount, currency = self._price(currency)
        invoice_id = f"{self._number}-{len(shop.store.orders)}"
        order = Order(invoice_id, self._behaviour.replace("_", " "), amount, currency, time.time())
        shop.store.orders.append(order)
        choice = {"network": chain.name, "asset": asset}
        payment = await shop.post(
            "/payment",
            amount=str(amount),
            currency=currency,
            invoice_id=invoice_id,
            expires_in_seconds=seconds,
            **(choice if random.random() < 0.8 else {}),
            **fields,
        )
        order.reference_id = payment["reference_id"]
        if payment["quote"] is None:
            payment = await shop.post(f"/payment/reference/{order.reference_id}/quote", **choice)
        self._current, self._quote, self._chain = order, payment["quote"], chain
        self._deadline = datetime.fromisoformat(payment["expires_at"]).timestamp()
        order.network = chain.name
        self._note_destination()

    def _choices(self, has_tag):
        return [
            (chain, asset)
            for chain in map(self._chains.get, self._shop.store.chains)
            for asset in chain.assets * (2 if chain.name not in self._evm else 1)
            if has_tag in (None, chain.has_tag)
        ]

    def _price(self, currency):
        amount = Decimal(self._random.randint(2000, 20_000)).scaleb(-2)
        return amount, currency or self._random.choice(["USD", "USD", "EUR"])

    def _note_destination(self):
        self._current.address = self._quote["address"]
        if self._chain.name in self._evm:
            self._merchant.leak(self._current.address)

    async def _pay(self, share=Decimal(1), network=None, asset=None, **how):
        quote = self._quote
        asset = asset or quote["asset"]
        amount = Decimal(quote["amount"]) * share
        if asset != quote["asset"]:
            usd = amount * Decimal(quote["rate"]) * USD_PRICES[self._current.currency]
            amount = usd / self._market.price(asset)
        chain = self._chains[network or quote["network"]]
        return await chain.send(quote["address"], asset, amount, **how)

    async def _pay_after_a_pause(self):
        await self._pause(3)
        await self._pay(self._random.choice([Decimal(1), Decimal("0.5")]))

    async def _ask(self, request, path, **body):
        self._current.asked.add(request)
        try:
            await self._shop.post(path, **body)
        except Refused as refusal:
            if refusal.status != 409:
                raise
        else:
            self._current.granted.add(request)

    async def _wait_for(self, statuses, seconds=60):
        await self._wait_until(lambda payment: payment.get("status") in statuses, seconds)

    async def _wait_until(self, holds_for, seconds=60):
        """Whether it comes about or not, the run stays valid: this only aims the next step."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds_for(self._latest()):
                    await asyncio.sleep(0.2)

    def _latest(self):
        return self._shop.latest.get(self._current.reference_id, {})

    async def _until_deadline(self, offset_seconds):
        await asyncio.sleep(self._deadline + offset_seconds - time.time())

    async def _pause(self, longest_seconds):
        await asyncio.sleep(self._random.uniform(0, longest_seconds))

    def _where_the_mempool_is_watched(self):
        return ["LTC"] if len(self._shop.store.chains) > len(self._evm) else None

    def _soon(self):
        return self._random.randint(3, 7)

    def _share(self, least_percent, most_percent):
        return Decimal(self._random.randint(least_percent, most_percent)) / 100
