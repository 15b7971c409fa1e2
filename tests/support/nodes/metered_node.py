"""A provider's node, as a proxy of a real one: metered, pruned, and with a finality tag."""

from functools import cache

from tests.support.nodes.faulty_node import Fault, FaultyNode
from tests.support.nodes.meter import height_of

TAGS = ("safe", "finalized")
# Where each method names its block.
_READS_STATE = {
    "eth_call": 1,
    "eth_estimateGas": 1,
    "eth_getBalance": 1,
    "eth_getCode": 1,
    "eth_getTransactionCount": 1,
    "eth_getStorageAt": 2,
    "debug_traceBlockByHash": 0,
    "debug_traceBlockByNumber": 0,
}
_READS_A_BLOCK = ("eth_getBlockByHash", "eth_getBlockByNumber", "eth_getBlockReceipts")
_READS_A_TRANSACTION = ("eth_getTransactionByHash", "eth_getTransactionReceipt")


def block_named_by(method, params):
    """The number, hash or tag of the oldest block that a call needs, if it names one."""
    if method == "eth_getLogs":
        return params[0].get("blockHash") or params[0].get("fromBlock")
    position = 0 if method in _READS_A_BLOCK else _READS_STATE.get(method, len(params))
    block = params[position] if position < len(params) else None
    return block.get("blockHash") or block["blockNumber"] if isinstance(block, dict) else block


def is_hash(block):
    return len(block) == 66


def forgotten(method, depth, state_depth, block_depth):
    """The error, in geth's words, of a node that has pruned what a call needs at this depth."""
    if method in _READS_STATE and state_depth is not None and depth > state_depth:
        return {"code": -32000, "message": "historical state is not available"}
    if block_depth is not None and depth > block_depth:
        return {"code": 4444, "message": "pruned history unavailable"}
    return None


class MeteredNode(FaultyNode):
    """Depths are in blocks below the head, and None is no limit. All may be changed as it runs.

    `calls` counts what reached this node, and the meter what its whole account was charged for.
    """

    def __init__(self, upstream, meter, state_depth=None, block_depth=None, finalized_depth=None):
        self.meter, self.is_down = meter, False
        self.state_depth, self.block_depth = state_depth, block_depth
        self.finalized_depth = finalized_depth
        self._heights = {}
        super().__init__(upstream)

    def _answer(self, request):
        sent = request.json
        if self.is_down:
            return 503, b"Service Unavailable"
        head = cache(lambda: int(self.ask("eth_blockNumber", []), 16))
        if refusal := self.on_request(sent):
            return refusal
        verdict = self.meter.judge(sent, head)
        if verdict.answer:
            return verdict.answer
        calls = sent if isinstance(sent, list) else [sent]
        replies = [verdict.replies.get(call["id"]) or self._serve(call, head) for call in calls]
        return 200, replies[::-1] if calls is sent else replies[0]

    def _serve(self, call, head):
        method, params = call["method"], call["params"]
        if self.finalized_depth is not None and any(each in TAGS for each in params):
            final = hex(max(head() - self.finalized_depth, 0))
            params = [final if each in TAGS else each for each in params]
        prunes = (self.state_depth, self.block_depth) != (None, None)
        if prunes and (error := self._forgot(method, block_named_by(method, params), head)):
            return {"jsonrpc": "2.0", "id": call["id"], "error": error}
        reply = self._one({**call, "params": params})
        block = method in _READS_A_TRANSACTION and (reply.get("result") or {}).get("blockNumber")
        # A pruned node cannot tell such a transaction from one that never was.
        return {**reply, "result": None} if prunes and self._forgot(method, block, head) else reply

    def _forgot(self, method, block, head):
        if not block or not block.startswith(("0x", "earliest")):
            return None
        height = self._height_of_hash(block) if is_hash(block) else height_of(block, head)
        # Every node keeps its first block's header.
        if height is None or (height == 0 and method in _READS_A_BLOCK):
            return None
        return forgotten(method, head() - height, self.state_depth, self.block_depth)

    def _height_of_hash(self, block_hash):
        if block_hash not in self._heights:
            try:
                block = self.ask("eth_getBlockByHash", [block_hash, False])
            except Fault:
                return None
            if not block:
                return None
            self._heights[block_hash] = int(block["number"], 16)
        return self._heights[block_hash]
