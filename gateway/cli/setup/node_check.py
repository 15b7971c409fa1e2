"""The watchers' check of a network's nodes."""

from importlib import import_module
from importlib.metadata import entry_points
from typing import cast

from gateway.infra.db.database import Database
from gateway.networks.network import Network
from gateway.operations.doctor.findings import NodeState


async def examine_nodes(database: Database, network: Network) -> list[NodeState]:
    # The watchers import the gateway, and never the other way round.
    (watchers,) = entry_points(group="tillwatch.roles", name="watch")
    examine = import_module(watchers.module).examine_nodes
    return cast(list[NodeState], await examine(database, network))
