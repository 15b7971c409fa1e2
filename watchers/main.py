"""The `watch` role."""

import asyncio
import logging
from contextlib import suppress

from gateway.chain.tips import record_fault
from gateway.chain.watchlist import Watchlist
from gateway.infra.database import Database, LostRace
from gateway.infra.outbound import HttpClient
from gateway.infra.settings import Settings
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.rpc import RpcClient
from gateway.networks.node import NodeError
from watchers.evm.new_heads import wake_on_new_heads
from watchers.evm.source import EvmSource
from watchers.follow import Follower
from watchers.leadership import lead

log = logging.getLogger(__name__)


async def watch(settings: Settings, database: Database, network: EvmNetwork) -> None:
    async with HttpClient() as client:
        watchlist = Watchlist(database, network.scope)
        source = EvmSource(network, RpcClient(client, network.rpc_url), watchlist)
        follower = Follower(database, network)
        wake = asyncio.Event()

        async def poll_for_ever() -> None:
            verified, fault = False, None
            while True:
                wake.clear()
                try:
                    if not verified:
                        await source.verify()
                    await follower.poll(source)
                    verified, fault = True, None
                except LostRace:
                    continue
                except NodeError as error:
                    if str(error) != fault:
                        log.warning("The node cannot be followed: %s", error)
                    verified, fault = False, str(error)
                    async with database.unit() as unit:
                        await record_fault(unit, network.name, fault)
                with suppress(TimeoutError):
                    await asyncio.wait_for(wake.wait(), network.poll_seconds)

        async def follow() -> None:
            async with asyncio.TaskGroup() as tasks:
                if network.ws_url:
                    tasks.create_task(wake_on_new_heads(network.ws_url, wake))
                await poll_for_ever()

        await lead(database, network.name, settings.lease_seconds, follow)
