"""What a check is given, and what it answers with."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.chain.model import Examined
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.networks.node import NodeError
from gateway.stores.stores import Store

# How a node stands, or why it cannot be followed.
NodeState = Examined | NodeError


@dataclass(frozen=True)
class Finding:
    # With a fault, payments do not work or money is at risk.
    level: Literal["ok", "warning", "fault"]
    topic: str
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Patient:
    settings: Settings
    catalog: Catalog
    database: Database
    stores: Sequence[Store]
    examine_nodes: Callable[[Database, Network], Awaitable[list[NodeState]]]

    @property
    def is_live(self) -> bool:
        return any(store.livemode for store in self.stores)


Findings = AsyncIterator[Finding]
