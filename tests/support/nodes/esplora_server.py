"""The part of Esplora's HTTP API that the watcher uses, answered from a regtest node."""

from functools import cache, lru_cache

from bitcoin.rpc import JSONRPCError

from tests.support.outside.servers import LocalServer

BLOCKS_PER_PAGE = 10
CONFIRMED_PER_PAGE = 25
UNCONFIRMED_AT_MOST = 50
ELECTRUM_PAGE = 10


class EsploraServer(LocalServer):
    keeps_connections = True

    def __init__(self, chain):
        self._rpc = chain.rpc
        self._block = cache(lambda block_hash: chain.rpc("getblock", block_hash, 2))
        self._script = cache(lambda address: chain.rpc("validateaddress", address)["scriptPubKey"])
        self._waiting = cache(
            lambda txid: _listed(chain.rpc("getrawtransaction", txid, True), {"confirmed": False})
        )
        self._mined_up_to = lru_cache(4)(self._read_back_from)
        self.refusal = None
        # An address that the server fails on.
        self.failing = None
        # As a mempool.space server has them: "esplora", "electrum" or "none".
        self.backend = "esplora"
        super().__init__(self._answer)
        self.url += "/api"

    def _answer(self, request):
        if self.failing in request.path.split("/"):
            return 500, b"too many history entries"
        if self.backend != "esplora" and "/address/" in request.path:
            return self._without_esplora(*request.path.split("/", 4)[3:])
        try:
            return self.refusal or (200, self._route(request.path.split("/")[2:]))
        except (JSONRPCError, LookupError):
            return 404, b"not found"

    def _without_esplora(self, address, rest):
        path, _, after = rest.partition("?after_txid=")
        if path != "txs":
            return 404, b"Cannot GET"
        if self.backend == "none":
            return 405, b"Address lookups cannot be used with bitcoind as backend."
        history = self._paying(address, self._unmined() + self._mined())
        txids = [each["txid"] for each in history]
        # Asked for what follows the very first, it begins again.
        start = txids.index(after) + 1 if after in txids[1:] else 0
        return 200, history[start : start + ELECTRUM_PAGE]

    def _route(self, path):
        match path:
            case ["blocks", "tip", "hash"]:
                return self._rpc("getbestblockhash").encode()
            case ["blocks", height]:
                heights = range(int(height), max(int(height) - BLOCKS_PER_PAGE, -1), -1)
                return [self._summary(self._rpc("getblockhash", each)) for each in heights]
            case ["block", block_hash]:
                return self._summary(block_hash)
            case ["block", block_hash, "raw"]:
                return bytes.fromhex(self._rpc("getblock", block_hash, 0))
            case ["tx", txid]:
                return {each["txid"]: each for each in self._mined() + self._unmined()}[txid]
            case ["address", address, "txs"]:
                unmined = self._paying(address, self._unmined())[:UNCONFIRMED_AT_MOST]
                return unmined + self._paying(address, self._mined())[:CONFIRMED_PER_PAGE]
            case ["address", address, "txs", "chain", *last_seen]:
                history = self._paying(address, self._mined())
                txids = [each["txid"] for each in history]
                if last_seen and last_seen[0] not in txids:
                    return []
                start = txids.index(last_seen[0]) + 1 if last_seen else 0
                return history[start : start + CONFIRMED_PER_PAGE]
        raise LookupError

    def _summary(self, block_hash):
        block = self._block(block_hash)
        return {
            "id": block_hash,
            "height": block["height"],
            "timestamp": block["time"],
            "previousblockhash": block.get("previousblockhash"),
        }

    def _paying(self, address, transactions):
        script = self._script(address)
        paying = [
            tx for tx in transactions if script in [each["scriptpubkey"] for each in tx["vout"]]
        ]
        parents = self._unmined() + self._mined() if paying else []
        outputs = {tx["txid"]: tx["vout"] for tx in parents}

        def with_prevout(spend):
            spent = outputs.get(spend["txid"])
            return spend | {"prevout": spent and spent[spend["vout"]]}

        return [tx | {"vin": list(map(with_prevout, tx["vin"]))} for tx in paying]

    def _unmined(self):
        return list(map(self._waiting, self._rpc("getrawmempool")))

    def _mined(self):
        """Newest first."""
        return self._mined_up_to(self._rpc("getbestblockhash"))

    def _read_back_from(self, block_hash):
        found = []
        while block_hash:
            block = self._block(block_hash)
            place = {
                "block_height": block["height"],
                "block_hash": block_hash,
                "block_time": block["time"],
            }
            found += [_listed(tx, {"confirmed": True, **place}) for tx in reversed(block["tx"])]
            block_hash = block.get("previousblockhash")
        return found


def _listed(tx, status):
    return {
        "txid": tx["txid"],
        "vin": [
            {
                "txid": each.get("txid", 64 * "0"),
                "vout": each.get("vout", 2**32 - 1),
                "is_coinbase": "coinbase" in each,
            }
            for each in tx["vin"]
        ],
        "vout": [
            {"scriptpubkey": each["scriptPubKey"]["hex"], "value": int(each["value"] * 10**8)}
            for each in tx["vout"]
        ],
        "status": status,
    }
