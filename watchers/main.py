"""The `watch` role."""

import asyncio
import hashlib
from contextlib import suppress
from importlib import import_module
from typing import Any

from gateway.chain.model import Examined
from gateway.chain.usage import keep_recording_calls
from gateway.chain.watchlist import Watchlist
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.infra.net.outbound import HttpClient
from gateway.networks.network import Header, Network
from gateway.networks.node import NodeError
from gateway.networks.shared import SharedNetwork
from watchers.feed import FeedWatcher
from watchers.follow import BlockWatcher
from watchers.leadership import lead
from watchers.nodes import Node, Nodes
from watchers.opinions import SecondOpinions
from watchers.records import Records
from watchers.shared import SharedWatcher
from watchers.source import BlockSource, Forgotten, Makers, Source
from watchers.watcher import Watcher

EXAMINE_SECONDS = 20
# Long enough for timestamps in whole seconds, and for a few missed slots, not to matter.
MEASURE_SECONDS = 600


def nodes_of(database: Database, network: Network, client: HttpClient) -> list[Node[Any]]:
    makers: Makers = import_module(network.sources).sources_of(network, client)
    watchlist, nodes = Watchlist(database, network.scope), []
    for number, (url, make) in enumerate(makers.items(), 1):
        # A new password makes no new node, and must not be guessable from the database.
        key = hashlib.sha256(url.rpartition("@")[2].encode()).hexdigest()[:12]
        source = make(Records(database, network, watchlist, key))
        nodes.append(Node(f"node {number}", key, source))
    return nodes


async def examine_nodes(database: Database, network: Network) -> list[Examined | NodeError]:
    """For `doctor`: how each node stands, or why it cannot be followed."""

    async def examine(source: Source) -> Examined | NodeError:
        try:
            async with asyncio.timeout(EXAMINE_SECONDS):
                await source.verify()
                if not isinstance(source, BlockSource):
                    return Examined(None, None, await source.missing_methods())
                await source.final_header()
                head = await source.head()
                source.is_up_to_date()
                block_seconds = await _measure_block_time(network, source, head)
                return Examined(head, block_seconds, await source.missing_methods())
        except NodeError as error:
            return error
        except TimeoutError:
            return NodeError(f"no answer within {EXAMINE_SECONDS} seconds")

    async with HttpClient() as client:
        nodes = nodes_of(database, network, client)
        return await asyncio.gather(*(examine(node.source) for node in nodes))


async def _measure_block_time(network: Network, source: BlockSource, head: Header) -> float | None:
    count = min(round(MEASURE_SECONDS / network.block_seconds), head.height // 2)
    if network.has_steady_clock and network.max_head_age and count >= 20:
        with suppress(Forgotten):
            (earlier,) = await source.headers(head.height - count, head.height - count)
            return (head.time - earlier.time).total_seconds() / count
    return None


async def working_source(database: Database, network: Network, client: HttpClient) -> Source:
    """For `audit`: the first that is on the right chain."""
    nodes: list[Node[Source]] = nodes_of(database, network, client)
    *others, last = nodes
    for node in others:
        with suppress(NodeError):
            await node.verify()
            return node.source
    await last.verify()
    return last.source


async def watch(settings: Settings, database: Database, network: Network) -> None:
    async with HttpClient() as client:
        nodes = nodes_of(database, network, client)
        opinions = SecondOpinions(database, network, nodes)
        kind: type[Watcher[Any]] = BlockWatcher if network.has_blocks else FeedWatcher
        if isinstance(network, SharedNetwork):
            kind = SharedWatcher
        watcher = kind(database, network, Nodes(nodes), polled=opinions.wake)

        async def follow() -> None:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(nodes[0].source.listen(watcher.wake))
                tasks.create_task(opinions.run())
                tasks.create_task(keep_recording_calls(database, {network.name: network}))
                await watcher.run()

        await lead(database, network.name, settings.lease_seconds, follow)
