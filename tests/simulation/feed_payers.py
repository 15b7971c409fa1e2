"""Payers, strangers and clerks on Tron, Solana and Lightning."""

import asyncio
from contextlib import suppress
from decimal import ROUND_DOWN, ROUND_HALF_UP, ROUND_UP, Decimal

from tests.simulation.chains.feed import FINALITY_SECONDS
from tests.simulation.model.facts import USD_PRICES
from tests.simulation.model.feeds import NOBODY, VOUCHED_SECONDS
from tests.simulation.payers import DAY, Payer, behaviour
from tests.simulation.shop import Refused

TRON, SOLANA, LIGHTNING = ("TRX", "USDT"), ("SOL", "USDC"), ("BTC",)
SHARED = (*TRON, *SOLANA)
# Prices are whole dollars and are paid by quarters, so what this leaves is no payment's amount.
EXCHANGE_FEE_USD = Decimal("1.37")
# So many orders in a row have one price, which is enough to use up the short tags.
ORDERS_PER_PRICE = 1500
# In the network's coin. It is enough to open a wallet on Solana.
SPENT = Decimal("0.001")
NEED_LIGHTNING = ("exactly_by_lightning", "late_by_lightning", "an_invoice_that_was_replaced")


class FeedPayer(Payer):
    @behaviour(4)
    async def exactly_on_tron(self):
        await self._order(assets=TRON)
        await self._pay()

    @behaviour(4)
    async def exactly_on_solana(self):
        await self._order(assets=SOLANA)
        await self._pay()

    @behaviour(3)
    async def exactly_by_lightning(self):
        await self._order(assets=LIGHTNING)
        await self._pay()

    @behaviour(2)
    async def in_parts_by_reference(self):
        """The rest goes by the amount that it is then given."""
        await self._order(assets=SOLANA)
        await self._pay(Decimal(self._random.randint(1, 3)) / 4)
        await self._wait_until(lambda payment: payment.get("deposits"))
        await self._ask_again(self._quote["network"], self._quote["asset"])
        await self._pay(by_reference=False)

    @behaviour(1)
    async def over_by_reference(self):
        await self._order(assets=SOLANA)
        await self._pay(Decimal("1.25"))

    @behaviour(1)
    async def by_reference_with_anothers_amount(self):
        """The two disagree, so it is for a person to decide."""
        await self._order(assets=SOLANA)
        others = self._quote
        await self._order(assets=[others["asset"]])
        await self._send(Decimal(others["amount"]), NOBODY, reference=self._quote["reference"])

    @behaviour(1.5)
    async def twice_at_a_shared_address(self):
        await self._order(assets=SHARED)
        await self._pay()
        await self._pause(6)
        await self._pay()

    @behaviour(1.5)
    async def late_at_a_shared_address(self):
        await self._order(self._soon(), assets=SHARED)
        await self._until_deadline(self._random.uniform(-2.5, 5))
        await self._pay()

    @behaviour(1)
    async def late_by_lightning(self):
        await self._order(self._soon(), assets=LIGHTNING)
        await self._until_deadline(self._random.uniform(-2.5, 5))
        await self._pay()

    @behaviour(0.2)
    async def in_time_while_all_nodes_lag(self):
        await self._order(VOUCHED_SECONDS + 4, assets=SHARED)
        for node in self._chain.nodes:
            node.misbehave("lags")
        await self._pay()
        await self._until_deadline(2)
        for node in self._chain.nodes:
            node.fault = None

    @behaviour(1.5)
    async def an_invoice_that_was_replaced(self):
        """Some of the price comes on Solana, so the next invoice is for less."""
        await self._order(assets=LIGHTNING)
        lightning, invoices = self._chain, [self._quote["address"]]
        await self._ask_again("solana-dev", "USDC")
        await self._pay(Decimal("0.25"))
        await self._wait_until(lambda payment: payment.get("deposits"))
        await self._ask_again(lightning.name, "BTC")
        if self._quote["address"] not in invoices and self._random.random() < 0.5:
            invoices.insert(0, self._quote["address"])
        for invoice in invoices:
            await lightning.pay(invoice, self._current.address)
            await self._pause(4)

    @behaviour(1.5)
    async def on_a_fork_of_tron(self):
        await self._lose(TRON)

    @behaviour(1.5)
    async def on_a_fork_of_solana(self):
        await self._lose(SOLANA)

    @behaviour(1)
    async def a_wrong_amount_on_a_fork(self):
        await self._order(assets=SHARED)
        sent = await self._send(self._less_a_fee(), NOBODY, is_held=True)
        await asyncio.sleep(FINALITY_SECONDS)
        self._chain.lose(sent)
        if self._random.random() < 0.5:
            await self._pause(4 * FINALITY_SECONDS)
            await self._chain.send_again(sent)
            await self._assign(sent, [self._current])

    @behaviour(2)
    async def a_rounded_amount(self):
        await self._order(assets=SHARED)
        amount = Decimal(self._quote["amount"]).normalize()
        last_place = Decimal(1).scaleb(amount.as_tuple().exponent + self._random.randint(1, 2))
        rounding = self._random.choice([ROUND_DOWN, ROUND_HALF_UP, ROUND_UP])
        sent = await self._send(amount.quantize(last_place, rounding), NOBODY)
        if self._random.random() < 0.7:
            await self._assign(sent, [self._current])

    @behaviour(2)
    async def less_a_fee_and_two_clerks_assign_it(self):
        await self._order(assets=SHARED)
        other, asset = self._current, self._quote["asset"]
        await self._order(assets=[asset])
        orders = [self._current, self._random.choice([other, other, self._current])]
        await self._assign(await self._send(self._less_a_fee(), NOBODY), orders)

    @behaviour(1)
    async def among_strangers_on_tron(self):
        await self._among_strangers(TRON)

    @behaviour(1)
    async def among_strangers_on_solana(self):
        await self._among_strangers(SOLANA)

    @behaviour(1.5)
    async def amid_the_merchants_own_traffic(self):
        await self._order(assets=SHARED)
        chain, quote, own = self._chain, self._quote, {"route": "from the merchant"}
        await chain.send(chain.new_address(self._random), chain.assets[0], SPENT, None, **own)
        if quote["asset"] != "USDC":
            await self._send(Decimal(quote["amount"]), None, **own)
        income = await self._send(self._random.randint(1, 99) / USD_PRICES[quote["asset"]], NOBODY)
        await self._pay()
        if self._random.random() < 0.5 and (found := await self._unmatched(income)):
            with suppress(Refused):
                await self._shop.post(f"/unmatched-deposit/{found['id']}/dismiss")
                chain.witness.dismissals.add((self._shop.store.name, income.tx_hash))

    @behaviour(1)
    async def at_a_shared_address_and_is_refunded(self):
        await self._order(assets=SHARED)
        await self._pay()
        await self._wait_until(lambda payment: payment.get("final"))
        await asyncio.gather(self._refund(), self._refund())

    async def _lose(self, assets):
        """The gateway has shown it. It may come back, before it is given up or after."""
        await self._order(self._random.choice([DAY, DAY, self._soon()]), assets=assets)
        sent = await self._pay(is_held=True)
        await self._wait_until(lambda payment: payment.get("deposits"), 8)
        self._chain.lose(sent)
        self._tally["transactions lost"] += 1
        self._tally["transactions lost once shown"] += bool(self._latest().get("deposits"))
        await self._pause(4 * FINALITY_SECONDS)
        sequel = self._random.choice(["it returns", "another is sent", "both", "neither"])
        if sequel in ("another is sent", "both"):
            await self._pay()
        if sequel in ("it returns", "both"):
            await self._chain.send_again(sent)

    async def _among_strangers(self, assets):
        """They know the amount and the reference."""
        await self._order(assets=assets)
        amount, reference = Decimal(self._quote["amount"]), self._quote["reference"]
        await asyncio.gather(
            self._send(amount, None, reference=reference, route="failing"),
            self._send(amount, None, reference=reference, route="counterfeit"),
            self._send(Decimal("0.000001"), None, reference=reference),
            self._send(Decimal(0), None, reference=reference),
        )
        if self._random.random() < 0.5:
            await self._pay()

    async def _assign(self, sent, orders):
        """A clerk for each order. After a restore, the money may have to be read again first."""
        witness = self._chain.witness

        async def assign(deposit_id, reference_id):
            """True if another store has the better claim."""
            try:
                path = f"/unmatched-deposit/{deposit_id}/assign"
                await self._shop.post(path, reference_id=reference_id)
            except Refused as refusal:
                if refusal.status not in (404, 409):
                    raise
                self._tally["assignments refused"] += 1
                return refusal.code == "other_store"
            witness.note_assigned(sent.tx_hash, reference_id)
            self._tally["assignments granted"] += 1
            return False

        while sent.tx_hash not in witness.assignments and (found := await self._unmatched(sent)):
            clerks = [assign(found["id"], each.reference_id) for each in orders]
            if any(await asyncio.gather(*clerks)):
                return

    async def _unmatched(self, sent):
        """None if it does not show soon, which is for the model to judge."""
        for _ in range(60):
            await asyncio.sleep(1)
            for each in await self._shop.items("/unmatched-deposit", address=sent.tx_hash):
                if each["status"] == "confirmed":
                    return each
        return None

    def _less_a_fee(self):
        return Decimal(self._quote["amount"]) - EXCHANGE_FEE_USD / USD_PRICES[self._quote["asset"]]

    def _choices(self, has_tag):
        return [(feed, asset) for feed in self._feeds.values() for asset in feed.assets]

    def _price(self, currency):
        return Decimal(20 + self._number // ORDERS_PER_PRICE), "USD"

    def _note_destination(self):
        self._current.address = self._current.reference_id

    async def _ask_again(self, network, asset):
        path = f"/payment/reference/{self._current.reference_id}/quote"
        self._quote = (await self._shop.post(path, network=network, asset=asset))["quote"]
        self._chain = self._feeds[network]

    async def _pay(self, share=Decimal(1), by_reference=None, **how):
        quote = self._quote
        if quote["asset"] in LIGHTNING:
            return await self._chain.pay(quote["address"], self._current.address)
        if by_reference is None:
            by_reference = share != 1 or self._random.random() < 0.5
        # A share of the tagged amount could be another payment's.
        untagged = share * self._current.amount / USD_PRICES[quote["asset"]]
        amount = Decimal(quote["amount"]) if share == 1 else untagged
        reference = quote["reference"] if by_reference else None
        return await self._send(amount, self._current.address, reference=reference, **how)

    async def _send(self, amount, meant_for, **how):
        quote = self._quote
        return await self._chain.send(quote["address"], quote["asset"], amount, meant_for, **how)
