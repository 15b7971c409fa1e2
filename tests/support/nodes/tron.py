"""The demo's stand-in for Tron in a thread, with the faults of TronGrid and of java-tron."""

import os
from collections import Counter
from urllib.parse import urlsplit

from gateway.demo.tron_chain import TronChain
from gateway.demo.tron_node import PAYER, TronNode, coin_transfer, token_transfer, transaction
from gateway.networks.tron.addresses import spell
from tests.support.outside.servers import LocalServer

OTHER_CONTRACT = "41" + "fa" * 20


def new_address():
    return spell("41" + os.urandom(20).hex())


def out_of_energy(to, units):
    signed = token_transfer(PAYER, to, units)["signed"]
    value = signed["raw_data"]["contract"][0]["parameter"]["value"]
    used = {"energy_fee": 16500120, "energy_usage_total": 78572, "net_usage": 345}
    receipt = {
        "fee": 16500120,
        "contract_address": value["contract_address"],
        "receipt": {**used, "result": "OUT_OF_ENERGY", "energy_penalty_total": 25905},
        "result": "FAILED",
        "resMessage": b"Not enough energy".hex(),
    }
    return transaction("TriggerSmartContract", value, receipt, "OUT_OF_ENERGY")


def trc10_transfer(to, units):
    value = {"amount": units, "asset_name": "1005119", "owner_address": PAYER, "to_address": to}
    receipt = {"receipt": coin_transfer(PAYER, to, units)["info"]["receipt"]}
    return transaction("TransferAssetContract", value, receipt)


def sent_by_contract(to, units, note="call", token=None, **more):
    entry = token_transfer(PAYER, PAYER, 0, OTHER_CONTRACT)
    call = {
        "hash": os.urandom(32).hex(),
        "caller_address": OTHER_CONTRACT,
        "transferTo_address": to,
        "callValueInfo": [{"callValue": units, **({"tokenId": token} if token else {})}],
        "note": note.encode().hex(),
    }
    entry["info"]["internal_transactions"] = [call | more]
    return entry


class Tron(TronNode):
    """Under /node it is java-tron's main port, which has no index and no `walletsolidity`."""

    def __init__(self):
        super().__init__()
        self.calls, self.keys = Counter(), set()
        self.unindexed = set()
        self.behind_seconds = 0
        # Gives a reply in the node's place, or None.
        self.meddle = lambda path: None
        self._server = LocalServer(self._serve)
        self.url, self.chain = self._server.url, TronChain(self._server.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()

    def now(self):
        return super().now() - 1000 * self.behind_seconds

    def indexed(self):
        return [each for each in super().indexed() if each["info"]["id"] not in self.unindexed]

    def _serve(self, request):
        target = request.path.removeprefix("/node")
        path, is_node = urlsplit(target).path, target != request.path
        if not path.startswith("/dev"):
            self.calls[path.rpartition("/")[2]] += 1
            self.keys.add((is_node, request.headers.get("tron-pro-api-key")))
        if is_node and path.startswith(("/v1", "/walletsolidity")):
            return 404, b"Not Found"
        return self.meddle(path) or self.answer(target, request.body)
