"""Bitcoin Core and Litecoin Core, by RPC. The node may be pruned, with no wallet and no txindex."""

import base64
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from gateway.chain.loose import Loose
from gateway.chain.model import Header, Tip
from gateway.infra.outbound import HttpClient
from gateway.networks.bitcoin.network import BitcoinNetwork
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.node import NodeError
from watchers.bitcoin import wire
from watchers.bitcoin.mempool import NOT_FOUND, Mempool
from watchers.bitcoin.raw_blocks import RawBlockSource
from watchers.nodes import Halt
from watchers.records import Records

MAX_BATCH = 500
# Peers connect before their headers arrive.
WARM_UP_SECONDS = 60


class _Info(Struct):
    blocks: wire.Count
    headers: int
    bestblockhash: str
    initialblockdownload: bool


class _MempoolInfo(Struct):
    loaded: bool


class _Placed(Struct):
    height: wire.Count
    # Negative for a block off the best chain.
    confirmations: int


class CoreSource(RawBlockSource):
    def __init__(
        self, network: BitcoinNetwork, client: HttpClient, url: str, records: Records
    ) -> None:
        super().__init__(network, records)
        # The cookie is one node's full credential, and must not go to the others.
        self._takes_cookie = url == next(
            (each for each in network.rpc_urls if "@" not in each), None
        )
        self._blocks_to_go = 0
        self._is_starting = False
        self._rpc = RpcClient(client, url, MAX_BATCH, self._cookie)
        self._mempool = Mempool(self._rpc, records, network.coin.symbol)

    async def head(self) -> Header:
        # With no peers it hears of nothing, and would look healthy for hours.
        is_regtest = self._network.chain.name.endswith("regtest")
        if not is_regtest and not await self._rpc.call(int, "getconnectioncount"):
            raise NodeError("it has no peers")
        info = await self._rpc.call(_Info, "getblockchaininfo")
        self._blocks_to_go = info.headers - info.blocks
        self._is_starting = not is_regtest and (
            info.initialblockdownload or await self._rpc.call(int, "uptime") < WARM_UP_SECONDS
        )
        raw = await self._rpc.call(str, "getblockheader", info.bestblockhash, False)
        return wire.read_header(wire.from_hex(raw), info.blocks)

    def is_up_to_date(self) -> bool:
        if self._is_starting or self._blocks_to_go > 1:
            raise NodeError("it is starting up, or catching up with its peers")
        return self._blocks_to_go <= 0

    async def hashes(self, first: int, last: int) -> Sequence[str]:
        return await self._rpc.each(str, "getblockhash", [(n,) for n in range(first, last + 1)])

    async def headers(self, first: int, last: int) -> Sequence[Header]:
        calls = [(block_hash, False) for block_hash in await self.hashes(first, last)]
        raws = await self._rpc.each(str, "getblockheader", calls)
        return [wire.read_header(wire.from_hex(raw), n) for n, raw in enumerate(raws, first)]

    async def raw_block(self, block_hash: str) -> bytes:
        try:
            return wire.from_hex(await self._rpc.call(str, "getblock", block_hash, 0))
        except RpcFault as fault:
            if "pruned" not in str(fault):
                raise
            raise Halt(
                f"it has pruned block {block_hash}, which has not been read. "
                "Add an esplora_url or a full node until the watcher has caught up"
            ) from None

    async def known(self, transfers: Sequence[Loose], tip: Tip) -> Sequence[bool] | None:
        shape: Any = dict
        calls = [(transfer.tx_hash,) for transfer in transfers]
        entries = await self._rpc.try_each(shape, "getmempoolentry", calls)
        for entry in entries:
            if isinstance(entry, RpcFault) and entry.code != NOT_FOUND:
                raise entry
        known = [not isinstance(entry, RpcFault) for entry in entries]
        # Without txindex it does not know what it has mined, so a new block voids a "no".
        if all(known) or await self._rpc.call(str, "getbestblockhash") == tip.hash:
            return known
        return None

    async def height_of(self, tx_hash: str) -> int | None:
        # Without txindex this works for as long as one of its outputs is unspent.
        (proof,) = await self._rpc.try_each(str, "gettxoutproof", [([tx_hash],)])
        if isinstance(proof, RpcFault):
            if proof.code == NOT_FOUND:
                return None
            raise proof
        block_hash = wire.read_header(wire.from_hex(proof), 0).hash
        placed = await self._rpc.call(_Placed, "getblockheader", block_hash)
        return placed.height if placed.confirmations > 0 else None

    async def read_mempool(self, tip: Tip, now: datetime) -> datetime | None:
        self.has_backlog = False
        if not (await self._rpc.call(_MempoolInfo, "getmempoolinfo")).loaded:
            return None
        await self._mempool.read_some(now)
        self.has_backlog = self._mempool.has_backlog
        return self._mempool.seen_until

    def _cookie(self) -> dict[str, str]:
        path = self._network.cookie_file
        if path is None or not self._takes_cookie:
            return {}
        try:
            # Read each time, as the node writes a new one when it restarts.
            login = path.read_bytes().strip()
        except OSError as error:
            raise NodeError(f"cookie_file cannot be read: {error.strerror}") from None
        return {"authorization": f"Basic {base64.b64encode(login).decode()}"}
