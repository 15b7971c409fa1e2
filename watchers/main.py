"""The `watch` role."""

import asyncio
from contextlib import suppress

from gateway.chain.model import Header
from gateway.infra.database import Database
from gateway.infra.outbound import HttpClient
from gateway.infra.settings import Settings
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.json_rpc import RpcClient
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from watchers.bitcoin.core import CoreSource
from watchers.bitcoin.esplora import EsploraSource
from watchers.evm.new_heads import wake_on_new_heads
from watchers.evm.source import EvmSource
from watchers.leadership import lead
from watchers.nodes import Nodes
from watchers.records import Records
from watchers.source import Source
from watchers.watcher import Watcher

EXAMINE_SECONDS = 15


def sources_for(network: Network, client: HttpClient, records: Records) -> list[Source]:
    match network:
        case EvmNetwork():
            return [EvmSource(network, RpcClient(client, url), records) for url in network.rpc_urls]
        case BitcoinNetwork():
            return [
                *(CoreSource(network, client, url, records) for url in network.rpc_urls),
                *(EsploraSource(network, client, url, records) for url in network.esplora_urls),
            ]
    raise TypeError(f"the {network.family} family has no source")


async def examine_nodes(database: Database, network: Network) -> list[Header | NodeError]:
    """For `doctor`: each node's head, or why it cannot be followed."""

    async def examine(source: Source) -> Header | NodeError:
        try:
            async with asyncio.timeout(EXAMINE_SECONDS):
                await source.verify()
                await source.final_header()
                head = await source.head()
            source.is_up_to_date()
        except NodeError as error:
            return error
        except TimeoutError:
            return NodeError(f"no answer within {EXAMINE_SECONDS} seconds")
        return head

    async with HttpClient() as client:
        sources = sources_for(network, client, Records(database, network))
        return await asyncio.gather(*map(examine, sources))


async def working_source(database: Database, network: Network, client: HttpClient) -> Source:
    """For `audit`: the first that is on the right chain."""
    *others, last = sources_for(network, client, Records(database, network))
    for source in others:
        with suppress(NodeError):
            await source.verify()
            return source
    await last.verify()
    return last


async def watch(settings: Settings, database: Database, network: Network) -> None:
    async with HttpClient() as client:
        records = Records(database, network)
        watcher = Watcher(network, records, Nodes(sources_for(network, client, records)))

        async def follow() -> None:
            async with asyncio.TaskGroup() as tasks:
                if isinstance(network, EvmNetwork) and network.ws_url:
                    tasks.create_task(wake_on_new_heads(network.ws_url, watcher.wake))
                await watcher.run()

        await lead(database, network.name, settings.lease_seconds, follow)
