"""Starts everything that a run needs, on loopback and in one folder."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from random import Random

import aiohttp

from gateway.infra.cluster import PrivateCluster
from tests.simulation.chain import BLOCK_SECONDS
from tests.simulation.deployment import Deployment
from tests.simulation.evm import EvmChain, running_anvil
from tests.simulation.litecoin import LitecoinChain, running_litecoind
from tests.simulation.merchant import Merchant
from tests.simulation.model.facts import USD_PRICES, Store
from tests.simulation.model.witness import CONFIRMATIONS
from tests.simulation.nodes import Node
from tests.simulation.serving import serving
from tests.simulation.shop import WEBHOOK_TIMEOUT_SECONDS, Shop
from tests.support.gateway import Gateway, new_database

# The gateway's own, but for waits that are cut to suit blocks that come every second.
SETTINGS = {
    "lease_seconds": 3,
    "webhooks": {
        "allow": ["127.0.0.0/8"],
        "timeout_seconds": WEBHOOK_TIMEOUT_SECONDS,
        "progress_retry_seconds": [0.5, 1],
        "retry_seconds": [0.5, 1, 2, *[4] * 1000],
        "early_retry_seconds": 2,
    },
    "rates": {
        "sources": [],
        "fixed": {f"{name}/USD": str(usd) for name, usd in USD_PRICES.items() if name != "USD"},
    },
}
NETWORK_SETTINGS = {"poll_seconds": 0.5, "max_head_age_seconds": 60, "reconcile_seconds": 10}


def new_stores():
    """The second has no wallet on dev-b, so money that is sent there goes astray."""
    everywhere = "dev-a", "dev-b", "litecoin-regtest"
    return [
        Store("Everywhere", everywhere, Decimal("0.01"), "0x" + "c01d" * 10),
        Store("One network", ("dev-a",), Decimal("0.005"), "0x" + "5afe" * 10),
    ]


@dataclass
class World:
    gateway: Gateway
    deployment: Deployment
    chains: dict
    nodes: dict
    shops: list
    merchants: list
    tally: Counter
    # Those that turn up on the way. The model adds its own at the end.
    findings: set


@asynccontextmanager
async def running_world(folder, seed):
    tally, findings = Counter(), set()

    def dice(name):
        return Random(f"{seed} {name}")

    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        cluster = PrivateCluster(folder / "database")
        database_url = new_database(stack.enter_context(cluster.in_use()))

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
            # On dev-b, the second node has no traces.
            nodes[name] = [
                Node(chain, dice(f"{name} 1"), tally),
                Node(chain, dice(f"{name} 2"), tally, has_traces=name != "dev-b"),
            ]
            urls = [await stack.enter_async_context(serving(each.handle)) for each in nodes[name]]
            section = real.config_section(CONFIRMATIONS, BLOCK_SECONDS)
            networks[name] = {**section, **NETWORK_SETTINGS, "rpc_url": urls}
            if kind is EvmChain:
                networks[name]["bump_after_seconds"] = 3

        gateway = Gateway(folder, database_url, networks, **SETTINGS)
        deployment = stack.enter_context(Deployment(gateway, cluster, folder))
        shops, merchants = [], []
        for store in new_stores():
            wallets = dict.fromkeys(store.networks, store.cold_wallet)
            if real.name in wallets:
                wallets[real.name] = real.wallet
            options = {"name": store.name, "tolerance_percent": 100 * store.tolerance}
            added = await asyncio.to_thread(gateway.add_store, wallets, wait=False, **options)
            shop = Shop(
                store, added.api_key, deployment.urls, http, dice(store.name), tally, findings
            )
            url = await stack.enter_async_context(serving(shop.receive))
            store.webhook_secret = (await shop.post("/webhook-endpoint", url=url))["secret"]
            shops.append(shop)
            merchants.append(Merchant(shop, chains, tally))
            await asyncio.to_thread(merchants[-1].set_up, gateway, added.store_id)
        yield World(gateway, deployment, chains, nodes, shops, merchants, tally, findings)
