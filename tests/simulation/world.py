"""Starts everything that a run needs, on loopback and in one folder."""

import asyncio
import math
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from random import Random

import aiohttp

from gateway.demo.dev_chain import pool_at
from gateway.demo.lightning_channel import LightningChannel
from gateway.demo.run import free_port
from gateway.infra.db.cluster import PrivateCluster
from tests.simulation.chains.chain import BLOCK_SECONDS
from tests.simulation.chains.evm import POOL_DOLLARS, EvmChain, running_anvil
from tests.simulation.chains.evm_nodes import FINALIZED, EvmNode
from tests.simulation.chains.lightning import Lightning, running_channel
from tests.simulation.chains.litecoin import LitecoinChain, running_litecoind
from tests.simulation.chains.nodes import LitecoinNode
from tests.simulation.chains.solana import SolanaChain
from tests.simulation.chains.tron import TronChain
from tests.simulation.codes import Codes, new_store
from tests.simulation.deployment import Deployment
from tests.simulation.journal import keeping_journal
from tests.simulation.market import MOVING, Market
from tests.simulation.merchant import Merchant
from tests.simulation.model.facts import USD_PRICES, Store
from tests.simulation.processes import Processes
from tests.simulation.serving import serving
from tests.simulation.shop import WEBHOOK_TIMEOUT_SECONDS, Shop
from tests.simulation.turns import Turns
from tests.support.gateway import Gateway, new_database
from tests.support.nodes.meter import ALCHEMY, INFURA, Meter

# The gateway's own, but for waits that are cut to suit blocks that come every second.
SETTINGS = {
    "lease_seconds": 3,
    # All payers come from one address.
    "checkout": {"client_payments_per_hour": 10_000},
    "webhooks": {
        "allow": ["127.0.0.0/8"],
        "timeout_seconds": WEBHOOK_TIMEOUT_SECONDS,
        "progress_retry_seconds": [0.5, 1],
        "retry_seconds": [0.5, 1, 2, *[4] * 1000],
        "early_retry_seconds": 2,
    },
}
RATE_SETTINGS = {
    "sources": ["coinbase"],
    "refresh_seconds": 1,
    "fixed": {
        f"{name}/USD": str(usd) for name, usd in USD_PRICES.items() if name not in ("USD", *MOVING)
    },
}
NETWORK_SETTINGS = {"poll_seconds": 0.5, "max_head_age_seconds": 60, "reconcile_seconds": 10}
EVM_SETTINGS = {"bump_after_seconds": 3, "finality_seconds": 4, "idle_poll_seconds": 2}
SOURCES = ("balances", "blocks")
# A free plan is for a hundred payments a day. These rates are exceeded in bursts, not all the time.
PLANS = (INFURA.scaled(20), ALCHEMY.scaled(8))


def new_stores():
    """The second has no wallet on dev-b, so money that is sent there goes astray. It screens."""
    everywhere = "dev-a", "dev-b", "litecoin-regtest"
    first = {"fast_up_to_usd": Decimal(100), "fast_cap_usd": Decimal(250), "is_first": True}
    return [
        Store("Everywhere", everywhere, Decimal("0.01"), "0x" + "c01d" * 10, **first, swaps=True),
        Store("One chain", ("dev-a",), Decimal("0.005"), "0x" + "5afe" * 10, screens=True),
    ]


@dataclass
class World:
    gateway: Gateway
    deployment: Deployment
    chains: dict
    feeds: dict
    nodes: dict
    meters: list
    market: Market
    shops: list
    merchants: list
    codes: Codes
    processes: Processes
    tally: Counter
    # Those that turn up on the way. The model adds its own at the end.
    findings: set
    # The shops' POSTs read under it, and a restore writes.
    requests: Turns


@asynccontextmanager
async def running_world(folder, seed, payments):
    tally, findings, requests = Counter(), set(), Turns()

    def dice(name):
        return Random(f"{seed} {name}")

    async with AsyncExitStack() as stack:
        stack.enter_context(keeping_journal(folder))
        connector = aiohttp.TCPConnector(limit=0)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        cluster = PrivateCluster(folder / "database")
        database_url = new_database(stack.enter_context(cluster.in_use()))

        # Quotas run out only in spells.
        meters = [Meter(replace(plan, daily_quota=math.inf)) for plan in PLANS]
        chains, nodes, networks = {}, {}, {}
        for kind, running in (
            (EvmChain, running_anvil("dev-a", 31337)),
            (EvmChain, running_anvil("dev-b", 31338)),
            (LitecoinChain, running_litecoind(folder)),
        ):
            real = stack.enter_context(running)
            name = real.name
            chains[name] = chain = kind(real, http, dice(name), tally)
            await chain.prepare()
            if kind is EvmChain:
                # Each provider comes first on one network. Only one of them has traces.
                nodes[name] = [
                    EvmNode(chain, dice(f"{name} {meter.plan.name}"), tally, meter)
                    for meter in (meters if name == "dev-a" else meters[::-1])
                ]
            else:
                nodes[name] = [LitecoinNode(chain, dice(f"{name} {n}"), tally) for n in (1, 2)]
            urls = [await stack.enter_async_context(serving(each.handle)) for each in nodes[name]]
            policy = chain.witness.policy
            section = real.config_section(policy.confirmations or FINALIZED, BLOCK_SECONDS)
            section["fast_confirmations"] = policy.fast_confirmations
            networks[name] = {**section, **NETWORK_SETTINGS, "rpc_url": urls}
            if kind is EvmChain:
                networks[name] |= {**EVM_SETTINGS, "source": SOURCES[(seed + len(chains)) % 2]}
                networks[name]["pools"] = {"USDC": {"ETH": pool_at(POOL_DOLLARS)}}

        feeds = {kind.name: kind(dice(kind.name), tally) for kind in (TronChain, SolanaChain)}
        if not (channel := LightningChannel(free_port())).missing():
            stack.enter_context(running_channel(channel, folder))
            feeds[channel.name] = Lightning(channel, http, dice(channel.name), tally)
        for name, feed in feeds.items():
            urls = [await stack.enter_async_context(serving(each.handle)) for each in feed.nodes]
            networks[name] = feed.section(urls, seed)

        market = Market(dice("prices"), tally)
        urls = {"coinbase": await stack.enter_async_context(serving(market.handle))}
        rates = {**RATE_SETTINGS, "urls": urls}
        gateway = Gateway(folder, database_url, networks, **SETTINGS, rates=rates)
        # Hundreds are killed, and importing each afresh would take a fifth of the run.
        gateway.forks_roles = True
        deployment = stack.enter_context(Deployment(gateway, cluster, folder))
        shops, merchants = [], []
        for store in new_stores():
            store.feeds = tuple(feeds)
            wallets = dict.fromkeys(store.chains, store.cold_wallet)
            wallets |= {name: feed.wallet_of(store) for name, feed in feeds.items()}
            if real.name in wallets:
                wallets[real.name] = real.wallet
            options = {
                "name": store.name,
                "tolerance_percent": 100 * store.tolerance,
                "fast_up_to_usd": store.fast_up_to_usd,
                "fast_cap_usd": store.fast_cap_usd,
            }
            added = await asyncio.to_thread(gateway.add_store, wallets, wait=False, **options)
            shop = Shop(
                store,
                added.api_key,
                deployment.urls,
                http,
                dice(store.name),
                tally,
                findings,
                requests,
            )
            url = await stack.enter_async_context(serving(shop.receive))
            store.webhook_secret = (await shop.post("/webhook-endpoint", url=url))["secret"]
            shops.append(shop)
            merchants.append(Merchant(shop, chains, feeds, tally))
            await asyncio.to_thread(merchants[-1].set_up, gateway, added.store_id)
        processes = Processes(shops[0], payments, dice("processes"), tally)
        await processes.open(await stack.enter_async_context(serving(processes.answer)))
        store = new_store()
        wallets = dict.fromkeys(store.chains, store.cold_wallet)
        added = await asyncio.to_thread(gateway.add_store, wallets, wait=False, name=store.name)
        own = dice(store.name), tally
        shop = Shop(store, added.api_key, deployment.urls, http, *own, findings, requests)
        codes = Codes(shop, chains["dev-a"], http, *own)
        url = await stack.enter_async_context(serving(codes.answer))
        await asyncio.to_thread(codes.set_up, gateway, added.store_id, url)
        yield World(
            gateway,
            deployment,
            chains,
            feeds,
            nodes,
            meters,
            market,
            shops,
            merchants,
            codes,
            processes,
            tally,
            findings,
            requests,
        )
