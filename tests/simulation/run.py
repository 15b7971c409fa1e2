"""One run: orders and faults, then calm, then the model's verdict."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from types import SimpleNamespace

from tests.simulation.chains.lightning import Lightning
from tests.simulation.chaos import Chaos, plan_faults
from tests.simulation.feed_payers import NEED_LIGHTNING, FeedPayer
from tests.simulation.model.facts import PAID_EVENTS, USD_PRICES, Evidence, Finding
from tests.simulation.model.feeds import check_unmatched
from tests.simulation.model.money import check_money
from tests.simulation.model.payments import check_payments
from tests.simulation.model.webhooks import check_webhooks
from tests.simulation.payers import BEHAVIOURS, Payer
from tests.simulation.processes import ORDERS_PER_TICK_PROCESS
from tests.simulation.screener import keep_screening
from tests.simulation.world import running_world
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person

ORDERS_PER_SECOND = 14
# New orders wait while so many are under way, so that a slow machine is not buried.
PAYERS_AT_ONCE = 250
REQUESTS_AT_ONCE = 20
ORDERS_PER_CODE = 10
# Faults that all come while a watcher is far behind would pass it by.
MOST_BLOCKS_BEHIND = 20
# If no order ends for this long, none will.
HALT_SECONDS = 600
# What is still wrong after so long without any progress will stay wrong.
PATIENCE_SECONDS = 120
# Between two verdicts the gateway has the machine for as long as the last one took, up to this.
LONGEST_REST_SECONDS = 15
ORDERS_PER_LINK_OF_A_KIND = 200


@dataclass
class Result:
    findings: list
    tally: Counter
    # By behaviour, how many payments ended in each status.
    outcomes: dict
    seconds: float


async def torture(folder, seed, payments, say=print, patience_seconds=PATIENCE_SECONDS):
    began = time.monotonic()
    async with running_world(folder, seed, payments) as world, asyncio.TaskGroup() as tasks:
        background = [
            tasks.create_task(each)
            for each in (
                world.deployment.keep_running(),
                world.market.keep_moving(),
                world.codes.keep_paying(),
                world.processes.keep_working(),
                *(chain.keep_mining() for chain in world.chains.values()),
                *(feed.keep_mining() for feed in world.feeds.values()),
                *(shop.keep_polling() for shop in world.shops),
                *(merchant.keep_paying() for merchant in world.merchants),
                *(
                    keep_screening(shop, Random(f"{seed} screening"), world.tally)
                    for shop in world.shops
                    if shop.store.screens
                ),
            )
        ]
        storm = tasks.create_task(_storm(world, seed, payments, say))
        if await _has_ended(storm, world):
            say("The faults are over. Waiting for the gateway to catch up.")
            shown = await _settle(world, say, patience_seconds)
            await _audit(world)
            await asyncio.to_thread(_browse, world, 1 + payments // ORDERS_PER_LINK_OF_A_KIND)
            _count_what_came_about(world, shown)
        else:
            world.findings.add(Finding("the run goes on", "orders", "they came to a halt"))
            shown = {}
        world.findings.update(world.deployment.surprises())
        for task in (storm, *background):
            task.cancel()
    return Result(sorted(world.findings), world.tally, _outcomes(shown), time.monotonic() - began)


async def _storm(world, seed, payments, say):
    random = Random(seed)
    faults = plan_faults(payments, random)
    weights = BEHAVIOURS
    if Lightning.name not in world.feeds:
        say("Electrum is not installed, so this run has no Lightning.")
        weights = {name: each for name, each in weights.items() if name not in NEED_LIGHTNING}
    # Every behaviour is in even the shortest run.
    behaviours = random.sample([*weights], len(weights))
    behaviours += random.choices([*weights], weights.values(), k=payments)
    chaos = Chaos(world, is_long=payments >= 1000)
    room = asyncio.Semaphore(PAYERS_AT_ONCE)

    async def play(payer):
        await payer.play()
        world.tally["orders"] += 1
        room.release()

    await _open_for_business(world)
    async with asyncio.TaskGroup() as tasks:
        start_at = time.monotonic()
        for number in range(payments):
            await room.acquire()
            while sum(shop.unanswered for shop in world.shops) >= REQUESTS_AT_ONCE:
                await asyncio.sleep(0.05)
            start_at = max(start_at + 1 / ORDERS_PER_SECOND, time.monotonic() - 1)
            await asyncio.sleep(start_at - time.monotonic())
            while number % 25 == 0 and await _blocks_behind(world) > MOST_BLOCKS_BEHIND:
                await asyncio.sleep(0.5)
            store = int(random.random() < 0.15)
            shop, merchant = world.shops[store], world.merchants[store]
            dice = Random(f"{seed} order {number}")
            kind = Payer if hasattr(Payer, behaviours[number]) else FeedPayer
            payer = kind(number, behaviours[number], shop, merchant, world, dice)
            tasks.create_task(play(payer))
            if number % ORDERS_PER_CODE == 0:
                tasks.create_task(world.codes.pay_one(Random(f"{seed} code {number}")))
            if number % ORDERS_PER_TICK_PROCESS == 0:
                tasks.create_task(world.processes.start_ticking())
            for place, name in enumerate(faults[number]):
                tasks.create_task(getattr(chaos, name)(Random(f"{seed} fault {number} {place}")))
            if number % 500 == 499:
                tally = world.tally
                say(f"{number + 1} orders, {tally['kills']} kills, {tally['reorgs']} reorgs")


async def _open_for_business(world):
    for merchant in world.merchants:
        await merchant.fund_wallets()
    await world.codes.fund_gas()
    for chain in world.chains.values():
        await chain.settle()
    for merchant in world.merchants:
        while not await merchant.is_ready():
            await asyncio.sleep(0.2)


async def _blocks_behind(world):
    heights = {each["id"]: each["height"] for each in await world.shops[0].items("/network")}
    return max(chain.height - heights[name] for name, chain in world.chains.items())


async def _has_ended(storm, world):
    """False if no order gets anywhere any more."""
    done = None
    while not storm.done() and done != world.tally["orders"]:
        done = world.tally["orders"]
        await asyncio.wait([storm], timeout=HALT_SECONDS)
    return storm.done()


async def _settle(world, say, patience_seconds):
    """Nothing has to happen within a time. It only has to happen before all goes still."""
    for chain in world.chains.values():
        await chain.settle()
    fewest, improved_at = math.inf, time.monotonic()
    while True:
        began = time.monotonic()
        shown, findings = await _judge(world)
        if len(findings) < fewest:
            fewest, improved_at = len(findings), time.monotonic()
            say(f"{fewest} things are not right yet" if findings else "All is right")
        if not findings or began - improved_at > patience_seconds:
            world.findings.update(findings)
            return shown
        await asyncio.sleep(min(max(time.monotonic() - began, 0.5), LONGEST_REST_SECONDS))


async def _audit(world):
    """The gateway's own check has to agree."""
    audit = await asyncio.to_thread(
        tillwatch, world.gateway.config.parent, "audit", "--config", world.gateway.config
    )
    if audit.returncode:
        said = (audit.stdout + audit.stderr)[-2000:]
        world.findings.add(Finding("the audit passes", "tillwatch audit", said))


def _browse(world, links_of_a_kind):
    """The faults have left states that no test of a page sets up."""
    web = SimpleNamespace(url=world.deployment.urls[0], run=world.gateway.run)
    for (store_id,) in world.gateway.sql("SELECT id FROM store"):
        owner = add_person(web, SimpleNamespace(store_id=store_id))
        for url, status in owner.follow_every_link(links_of_a_kind).items():
            world.tally["pages opened"] += 1
            if status != 200:
                world.findings.add(Finding("every page opens", str(url), f"status {status}"))


async def _judge(world):
    networks = world.chains | world.feeds
    witnesses = {name: chain.witness for name, chain in networks.items()}
    sent_at = {key: at for chain in networks.values() for key, at in chain.sent_at.items()}
    shown, findings = {}, set(await world.codes.findings())
    for shop in world.shops:
        store, evidence = (
            shop.store,
            Evidence(witnesses, sent_at, world.market.history, time.time()),
        )
        shown[store] = await shop.shown()
        findings.update(check_payments(store, shown[store], evidence))
        findings.update(check_money(store, shown[store], witnesses))
        findings.update(check_unmatched(store, shown[store], witnesses))
        findings.update(check_webhooks(store, shown[store]))
    findings.update(await world.processes.findings(shown[world.shops[0].store].events))
    return shown, findings


def _count_what_came_about(world, shown):
    """A rule that was never put to the test shows here."""
    tally = world.tally
    for meter in world.meters:
        # It fails if the gateway called a method that has no price.
        tally[f"units spent at {meter.plan.name}"] = meter.cost()
        tally.update({f"calls refused for their {why}": n for why, n in meter.refusals.items()})
    for store, listed in shown.items():
        for swap in filter(None, (each["swap"] for each in listed.settlements)):
            tally["deposits swapped" if swap["asset"] else "deposits passed on unswapped"] += 1
        for event in listed.events:
            tally["losses of refunded money reported"] += event["event"] == "alert.refund_uncovered"
            tally["alerts that nodes disagree"] += event["event"] == "alert.nodes_disagree"
            if event["event"] in PAID_EVENTS and store.fast_up_to_usd:
                usd = Decimal(event["filled_amount_in_usd"])
                tally["payments paid fast"] += not event["final"]
                is_small = max(usd, Decimal(event["amount"]) * USD_PRICES[event["currency"]])
                tally["small payments paid only once final"] += (
                    event["final"] and is_small <= store.fast_up_to_usd
                )
        for deposit in (each for payment in listed.payments for each in payment["deposits"]):
            is_nameless = deposit["status"] == "confirmed" and not deposit["tx_hash"]
            tally["deposits with no transaction hash"] += is_nameless


def _outcomes(shown):
    outcomes = {}
    for store, listed in shown.items():
        behaviours = {order.invoice_id: order.behaviour for order in store.orders}
        for payment in listed.payments:
            counts = outcomes.setdefault(behaviours[payment["invoice_id"]], Counter())
            counts[payment["closed_reason"] or payment["status"].lower()] += 1
    return outcomes
