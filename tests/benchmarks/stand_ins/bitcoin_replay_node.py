"""A Core node that replays one real, full Bitcoin block as an endless chain.

Each copy ends with one more transaction, which pays an address that the benchmark issues.
"""

import os
import sys
from itertools import cycle, islice

import msgspec
import uvloop
from aiohttp import web
from bitcoin.core import CBlock, CBlockHeader, COutPoint, CTransaction, CTxIn, CTxOut, b2lx, lx
from bitcoin.core.serialize import VarIntSerializer

from gateway.networks.bitcoin.chains import CHAINS
from tests.benchmarks.bitcoin_watching import ISSUED_PREFIX, NETWORK, RECORDED_BLOCK
from tests.support.shared_data import shared_file

RECORDED = CBlock.deserialize(shared_file(RECORDED_BLOCK).read_bytes())
TXIDS = [tx.GetTxid() for tx in RECORDED.vtx]
RAWS = [tx.serialize().hex() for tx in RECORDED.vtx]
BODY = VarIntSerializer.serialize(len(RAWS) + 1).hex() + "".join(RAWS)


class Chain:
    def __init__(self):
        self.hashes = [CHAINS[NETWORK].genesis_hash]
        self.headers, self.deposits, self.mempool = {}, {}, {}
        # A watcher starts a few blocks below the head.
        self.prepare(8)
        self.height = 8

    def prepare(self, count):
        for _ in range(count):
            script = bytes.fromhex(f"{ISSUED_PREFIX}{len(self.hashes) % 1000:08x}")
            deposit = CTransaction([CTxIn(COutPoint(os.urandom(32), 0))], [CTxOut(10**6, script)])
            root = CBlock.build_merkle_tree_from_txids([*TXIDS, deposit.GetTxid()])[-1]
            header = CBlockHeader(2, lx(self.hashes[-1]), root, RECORDED.nTime)
            self.hashes.append(block_hash := b2lx(header.GetHash()))
            self.headers[block_hash] = header.serialize().hex()
            self.deposits[block_hash] = deposit.serialize().hex()

    def result(self, method, params):
        match method:
            case "getblockhash":
                return self.hashes[params[0]]
            case "getblockheader":
                return self.headers[params[0]]
            case "getblock":
                return self.headers[params[0]] + BODY + self.deposits[params[0]]
            case "getblockchaininfo":
                return {
                    "blocks": self.height,
                    "headers": self.height,
                    "bestblockhash": self.hashes[self.height],
                    "initialblockdownload": False,
                }
            case "getmempoolinfo":
                return {"loaded": True}
            case "getrawmempool":
                return list(self.mempool)
            case "getrawtransaction":
                return self.mempool[params[0]]
            case "bench_mine":
                self.prepare(params[0])
                self.height += params[0]
                return self.height
            case "bench_fill_mempool":
                raws = islice(cycle(RAWS[1:]), params[0])
                self.mempool = {os.urandom(32).hex(): raw for raw in raws}
                return True

    def answer(self, call):
        result = self.result(call["method"], call["params"])
        return {"id": call["id"], "result": result, "error": None}

    async def serve(self, request):
        sent = msgspec.json.decode(await request.read())
        reply = list(map(self.answer, sent)) if isinstance(sent, list) else self.answer(sent)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")


app = web.Application()
app.router.add_post("/", Chain().serve)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, loop=uvloop.new_event_loop())
