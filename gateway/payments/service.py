"""What can be done to a payment. Each action loads rows, asks the aggregator, and writes."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from gateway.chain import transfers
from gateway.chain.changes import pass_on_marks
from gateway.core import clock
from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.infra.db.unit import LostRace, Unit
from gateway.infra.events.orders import name_of_order
from gateway.infra.events.outbox import DELIVERY
from gateway.infra.host.settings import Settings
from gateway.networks.catalog import Catalog
from gateway.payments.choosing import Chooser
from gateway.payments.follow_ups import assigning, unmatched
from gateway.payments.follow_ups import service as follow_ups
from gateway.payments.follow_ups.service import FollowUpObject
from gateway.payments.orders import Order, draft_payment, tidy
from gateway.payments.records import loading
from gateway.payments.records.facts import gather_facts
from gateway.payments.records.loading import Dossier
from gateway.payments.records.offers import Offers
from gateway.payments.records.order_names import order_of
from gateway.payments.records.view import PaymentObject, Presenter
from gateway.payments.rules import follow_up_rules, simulation
from gateway.payments.rules.aggregator import (
    MILLISECOND,
    Cancel,
    Command,
    LockPrices,
    Replace,
    ReportPayee,
    evaluate,
    refuse_unless_payable,
)
from gateway.payments.rules.follow_up_rules import Resolution
from gateway.payments.rules.model import Facts, PayeeStatus, Payment, Quote, ValuedTransfer
from gateway.payments.rules.screening import Decide, payment_id_of
from gateway.payments.saving import end_time_to_pay, save
from gateway.payments.search import indexing
from gateway.stores.stores import Store

_NO_FACTS = Facts((), {})


class Payments:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._catalog = catalog
        self._max_price_age = timedelta(seconds=settings.rates.max_age_seconds)
        self.offers = Offers(catalog, self._max_price_age)
        self._chooser = Chooser(self.offers)
        self.tagger = self._chooser.tagger
        self.presenter = Presenter(settings.public_url, catalog)

    async def create(self, unit: Unit, store: Store, order: Order, now: datetime) -> PaymentObject:
        payment = await draft_payment(unit, self.offers, store, order, now)
        network, asset = tidy(order.network), tidy(order.asset)
        command = None
        if network and asset:
            command = await self._chooser.choose(unit, store, payment, [], network, asset, now)
        elif network or asset:
            raise Invalid(
                "asset" if network else "network", "give both network and asset, or neither"
            )
        if payment.customer_id and payment.replace_open:
            await self._replace_open_payment(unit, store, payment.customer_id, now)
        return await self._apply(unit, payment, _NO_FACTS, now, command)

    async def show(self, unit: Unit, store_id: str, ids: Sequence[str]) -> list[PaymentObject]:
        return [
            self.presenter.show(each.payment, each.tip_heights)
            for each in await loading.load_shown(unit, ids)
            if each.payment.store_id == store_id
        ]

    async def quote(
        self, unit: Unit, store: Store, payment_id: str, network: str, asset: str, now: datetime
    ) -> PaymentObject:
        dossier, facts = await self._load_or_lock(unit, store.id, payment_id)
        refuse_unless_payable(dossier.payment, now)
        command = await self._chooser.choose(
            unit, store, dossier.payment, dossier.addresses, network, asset, now
        )
        if self._chooser.may_call_out(store, network):
            version = dossier.payment.version
            dossier, facts = await self._lock(unit, store.id, payment_id)
            if dossier.payment.version != version:
                raise LostRace(f"{payment_id} changed while its wallet was asked")
        return await self._apply(unit, dossier.payment, facts, now, command)

    async def lock_prices(
        self, unit: Unit, payment: Payment, quotes: tuple[Quote, ...], now: datetime
    ) -> None:
        dossier, facts = await self._load_or_lock(unit, payment.store_id, payment.id)
        if dossier.payment.version != payment.version:
            raise LostRace(f"{payment.id} changed while it was priced")
        await self._apply(unit, dossier.payment, facts, now, LockPrices(quotes))

    async def cancel(
        self, unit: Unit, store_id: str, payment_id: str, now: datetime
    ) -> PaymentObject:
        dossier, facts = await self._load_or_lock(unit, store_id, payment_id)
        return await self._apply(unit, dossier.payment, facts, now, Cancel())

    async def report_payee(
        self, unit: Unit, store_id: str, payment_id: str, status: PayeeStatus, now: datetime
    ) -> None:
        """Only the step that talks to the provider calls it."""
        dossier, facts = await self._lock(unit, store_id, payment_id)
        await self._apply(unit, dossier.payment, facts, now, ReportPayee(status))

    async def cancel_those_that_can_be(
        self, unit: Unit, ids: set[str], now: datetime
    ) -> tuple[int, int]:
        """How many were cancelled, and how many have to wait for money that may be coming."""
        cancelled = waiting = 0
        for dossier, facts in await self._lock_all(unit, ids):
            if dossier.payment.is_open:
                try:
                    await self._apply(unit, dossier.payment, facts, now, Cancel())
                    cancelled += 1
                except Conflict as refusal:
                    waiting += refusal.code == "deposit_confirming"
        return cancelled, waiting

    async def resolve_follow_up(
        self, unit: Unit, store_id: str, follow_up_id: str, resolution: Resolution, now: datetime
    ) -> FollowUpObject:
        payment_id = (await follow_ups.find_follow_up(unit, store_id, follow_up_id)).reference_id
        dossier, facts = await self._lock(unit, store_id, payment_id)
        payment, records = dossier.payment, await follow_ups.load_records(unit, payment_id)
        stored, holds = records.follow_ups, records.holds
        (follow_up,) = [each for each in stored if each.id == follow_up_id]
        resolved, command = follow_up_rules.decide(
            payment, stored, holds, follow_up, resolution, now
        )
        await follow_ups.store(unit, payment, stored, resolved, now)
        await self._apply(unit, payment, facts, now, command)
        return await follow_ups.find_follow_up(unit, store_id, follow_up_id)

    async def resolve_follow_ups(
        self, unit: Unit, store_id: str, resolutions: Mapping[str, Resolution], now: datetime
    ) -> list[FollowUpObject]:
        """All of them, by id, or none. A refusal says which one it is about."""
        find = partial(follow_ups.find_follow_up, unit, store_id)
        await loading.lock_payments(unit, {(await find(id)).reference_id for id in resolutions})
        for before in [await find(id) for id in sorted(resolutions)]:
            # Accepting one takes the payment's other short or late money along.
            if before.status == "open" and (await find(before.id)).status != "open":
                continue
            try:
                await self.resolve_follow_up(unit, store_id, before.id, resolutions[before.id], now)
            except Conflict as refusal:
                order = await order_of(unit, store_id, before.reference_id)
                about = f"{order}, follow-up {before.id}"
                raise Conflict(refusal.code, f"{about}: {refusal.detail}") from None
            await unit.flush()
        return [await find(id) for id in resolutions]

    async def decide_screening(
        self, unit: Unit, store_id: str, decision: Decide, now: datetime
    ) -> PaymentObject:
        """Money whose sender has been listed meanwhile is refused, whatever the decision."""
        payment_id = payment_id_of(decision.screening_id)
        dossier, facts = await self._lock(unit, store_id, payment_id)
        shown = await self._apply(unit, dossier.payment, facts, now, decision)
        pass_on_marks(unit, [payment_id])
        return shown

    async def simulate(
        self,
        unit: Unit,
        store: Store,
        payment_id: str,
        outcome: simulation.Outcome,
        now: datetime,
        sender: str | None = None,
    ) -> PaymentObject:
        """Each step is judged, stored and announced like a real deposit's."""
        dossier, _ = await self._lock(unit, store.id, payment_id)
        payment = dossier.payment
        if payment.livemode:
            raise Conflict("live_store", "Only a test store can simulate payments.")
        if dossier.transfers or not all(each.is_simulated for each in payment.deposits):
            raise Conflict("cannot_simulate", "The payment has money from a network.")
        amount = simulation.amount_for(payment, outcome, now)
        usd_rate = (await self.offers.rate(unit, payment.currency, "USD", now)).in_usd

        async def step(*changed: ValuedTransfer) -> PaymentObject:
            dossier, facts = await self._lock(unit, store.id, payment_id)
            facts = simulation.with_simulated(dossier.payment, facts, changed)
            facts = simulation.as_read_after(facts, now)
            # Each at a time of its own, so that its events sort as they happened.
            shown = await self._apply(unit, dossier.payment, facts, max(now, clock.now()))
            await unit.flush()
            return shown

        if outcome == "late" and payment.expires_at >= now:
            await end_time_to_pay(unit, payment_id, now - MILLISECOND)
        shown = await step()
        money = [(d.id, d.amount, d.usd_rate, d.time, d.sender) for d in payment.deposits]
        if amount:
            money.append((simulation.new_id(), amount, usd_rate, now, sender))
            await step(simulation.transfer(payment, *money[-1], "seen"))
            shown = await step(simulation.transfer(payment, *money[-1], "confirmed"))
            await indexing.enter(unit, store.id, payment_id, simulation.hash_of(money[-1][0]))
        if outcome == "reversed":
            shown = await step(*[simulation.transfer(payment, *each, "orphaned") for each in money])
        return shown

    async def move_follow_up(
        self,
        unit: Unit,
        store: Store,
        follow_up_id: str,
        payment_id: str | None,
        resolution: Resolution,
        now: datetime,
    ) -> PaymentObject:
        """Gives its money to an open payment, which by default is the same customer's."""
        old_id = (await follow_ups.find_follow_up(unit, store.id, follow_up_id)).reference_id
        if payment_id is None:
            (old,) = await self.show(unit, store.id, [old_id])
            theirs = await loading.open_payments_of(unit, store.id, [old.customer_id or ""])
            others = [each for each in theirs if each != old_id]
            payment_id = others[0] if len(others) == 1 else None
        locked = {
            dossier.payment.id: dossier.payment
            for dossier, _ in await self._lock_all(unit, {old_id, payment_id or old_id})
            if dossier.payment.store_id == store.id
        }
        payment, records = locked[old_id], await follow_ups.load_records(unit, old_id)
        (follow_up,) = [each for each in records.follow_ups if each.id == follow_up_id]
        follow_up_rules.refuse_unless_open(follow_up)
        if payment_id is None:
            raise Invalid(
                "reference_id", "is required unless the customer has one other open payment"
            )
        if (target := locked.get(payment_id)) is None:
            raise Invalid("reference_id", "is no payment of this store")
        name = name_of_order(target.id, target.invoice_id)
        if not target.is_open:
            raise Conflict("payment_closed", f"{name} is already {target.status}.")
        resolution = replace(resolution, why=f"Moved to {name}. {resolution.why}")
        moved = follow_up_rules.decide_move(
            payment, records.follow_ups, records.holds, follow_up, resolution, now
        )
        await follow_ups.store(unit, payment, records.follow_ups, [moved], now)
        # Judged together, or the old payment would open a follow-up for what is about to go.
        for deposit_id in moved.settled:
            await self._hand_over(unit, store, deposit_id, payment_id)
        return await self._after_handing_over(unit, store, old_id, payment_id, now)

    async def assign(
        self, unit: Unit, store: Store, deposit_id: str, payment_id: str, now: datetime
    ) -> PaymentObject:
        """Gives it unmatched money, or a deposit that another of the store's payments can spare."""
        owner_id = await self._hand_over(unit, store, deposit_id, payment_id)
        return await self._after_handing_over(unit, store, owner_id, payment_id, now)

    async def accept_if_closed(
        self, unit: Unit, payment: PaymentObject, store_id: str, who: str, why: str, now: datetime
    ) -> PaymentObject:
        """Takes the money of one that has closed unpaid as payment in full."""
        if payment.screening and payment.screening.status in ("open", "refused"):
            return payment
        for each in (await follow_ups.load_records(unit, payment.reference_id)).follow_ups:
            if each.status == "open" and each.reason in ("short", "late") and not payment.paid:
                resolution = Resolution("accepted", who, why, each.amount)
                await self.resolve_follow_up(unit, store_id, each.id, resolution, now)
                await unit.flush()
                return (await self.show(unit, store_id, [payment.reference_id]))[0]
        return payment

    async def _hand_over(self, unit: Unit, store: Store, deposit_id: str, payment_id: str) -> str:
        """Returns the id of its former owner."""
        money = await assigning.find_movable(unit, store, deposit_id)
        both = {money.owner_id, payment_id}
        locked = {each.payment.id: each for each, _ in await self._lock_all(unit, both)}
        if payment_id not in locked or locked[payment_id].payment.store_id != store.id:
            raise Invalid("reference_id", "is no payment of this store")
        if payment_id == money.owner_id:
            raise Conflict("same_payment", "That money came to this very payment.")
        assigning.refuse_if_for_provider(store, money, locked[payment_id].payment)
        owner = locked.get(money.owner_id)
        transfer = await assigning.transfer_to_move(unit, store, deposit_id, money, owner)
        await unmatched.refuse_if_anothers(unit, store, transfer.id)
        if not await transfers.assign(unit, transfer.id, payment_id):
            raise Conflict(*assigning.ALREADY_ASSIGNED)
        return money.owner_id

    async def _after_handing_over(
        self, unit: Unit, store: Store, owner_id: str, payment_id: str, now: datetime
    ) -> PaymentObject:
        await self.review(unit, {owner_id, payment_id}, now)
        await unit.flush()
        return (await self.show(unit, store.id, [payment_id]))[0]

    async def review(self, unit: Unit, ids: set[str], now: datetime) -> None:
        """Looks again at payments that the chain or the clock has touched."""
        for dossier, facts in await self._lock_all(unit, ids):
            await self._apply(unit, dossier.payment, facts, now)
        pass_on_marks(unit, ids)
        # Paid deliveries wait for this look, even if it changed nothing.
        unit.wakes.add(DELIVERY)

    async def judge_afresh(
        self, unit: Unit, ids: set[str], now: datetime
    ) -> list[tuple[Payment, Payment]]:
        """Each as it is stored, and as a review would leave it. Nothing is written.

        Nothing more is confirmed fast, as that turns on the store's other payments.
        """
        return [
            (dossier.payment, evaluate(dossier.payment, facts, now).payment)
            for dossier, facts in await self._lock_all(unit, ids, may_confirm_fast=False)
        ]

    async def _apply(
        self, unit: Unit, last: Payment, facts: Facts, now: datetime, command: Command | None = None
    ) -> PaymentObject:
        heights = {name: network.tip.height for name, network in facts.networks.items()}
        step = evaluate(last, facts, now, command)
        if the_rest := await self.tagger.tag_the_rest(unit, step.payment, now):
            step = evaluate(last, facts, now, the_rest)
        if facts.allowance:
            facts.allowance.room_usd -= step.payment.at_risk_usd - last.at_risk_usd
        return await save(unit, last, step, self.presenter, heights, now)

    async def _lock_all(
        self, unit: Unit, ids: set[str], may_confirm_fast: bool = True
    ) -> list[tuple[Dossier, Facts]]:
        # Oldest first, which is the order in which they get what is left under a cap.
        loaded = await loading.lock_dossiers(unit, sorted(ids))
        return await self._with_facts(unit, loaded, may_confirm_fast)

    async def _with_facts(
        self, unit: Unit, loaded: loading.Dossiers, may_confirm_fast: bool = True
    ) -> list[tuple[Dossier, Facts]]:
        facts = await gather_facts(
            unit, loaded, self._catalog, self._max_price_age, may_confirm_fast
        )
        return [
            (dossier, simulation.with_simulated(dossier.payment, its_facts))
            for dossier, its_facts in zip(loaded.dossiers, facts, strict=True)
        ]

    async def _lock(self, unit: Unit, store_id: str, payment_id: str) -> tuple[Dossier, Facts]:
        for dossier, facts in await self._lock_all(unit, {payment_id}):
            if dossier.payment.store_id == store_id:
                return dossier, facts
        raise NotFound("payment")

    async def _load_or_lock(
        self, unit: Unit, store_id: str, payment_id: str
    ) -> tuple[Dossier, Facts]:
        """Until money comes, a payment's version guards all that a command can change."""
        if unit.may_go_without_locks:
            if (loaded := await unit.read_shared(loading.dossiers_by_id, payment_id)) is None:
                raise NotFound("payment")
            (dossier,) = loaded.dossiers
            if dossier.payment.store_id == store_id and not dossier.has_money:
                return (await self._with_facts(unit, loaded))[0]
        return await self._lock(unit, store_id, payment_id)

    async def _replace_open_payment(
        self, unit: Unit, store: Store, customer_id: str, now: datetime
    ) -> None:
        # Most customers have none, and need no lock: a unique index catches a race.
        if await loading.open_payment_of(unit, store.id, customer_id) is None:
            return
        await unit.lock(f"customer {store.id} {customer_id}")
        if payment_id := await loading.open_payment_of(unit, store.id, customer_id):
            dossier, facts = await self._lock(unit, store.id, payment_id)
            await self._apply(unit, dossier.payment, facts, now, Replace())
            await unit.flush()
