"""A provider's node for an EVM chain: metered, with a finality tag, and with lies of its own.

None invents a consistent chain, and no two invent the same deposit.
"""

import json
import time
from collections import deque

from tests.simulation.chains.chain import DEEPEST_REORG, LEAST_FINALITY_LAG
from tests.simulation.chains.nodes import ANY_NODE, SEND, Node
from tests.support.nodes.metered_node import block_named_by, forgotten, is_hash

FINALIZED = "finalized"
HEAD = ("latest", "pending")
# The depths to which it keeps state and blocks. In good health it keeps what a full node does.
KEPT = {
    None: (128, None),
    "forgets old state": (1, None),
    "forgets old blocks": (1, DEEPEST_REORG + 2),
}
UNKNOWN_BLOCK = {"error": {"code": -32000, "message": "header not found"}}
# A node that lacks the block answers these with null, and all others with an error.
NULL_IF_UNKNOWN = ("eth_getBlockByNumber", "eth_getBlockByHash", "eth_getBlockReceipts")


class EvmNode(Node):
    faults = (
        *ANY_NODE,
        *filter(None, KEPT),
        "answers null",
        "answers calls with nothing",
        "hides logs",
        "gives another block's logs",
        "leaves out transactions",
        "shows a dead branch",
        "loses its answers to broadcasts",
        "swallows broadcasts",
    )

    def __init__(self, chain, random, tally, meter):
        super().__init__(chain, random, tally)
        self.meter, self._witness = meter, chain.witness
        self.inventions = []
        # The node that the watcher follows is asked for them most often.
        self.asked_for_balances_at = deque([0], maxlen=5)

    async def _serve(self, body, sent, fault):
        verdict = self.meter.judge(sent, lambda: self.chain.height)
        if verdict.answer:
            status, refusal = verdict.answer
            return status, json.dumps(refusal)
        calls = sent if isinstance(sent, list) else [sent]
        if calls[0]["method"] == "eth_call":
            self.asked_for_balances_at.append(time.monotonic())
        refused = {call["id"]: self._forgot(fault, call) for call in calls} | verdict.replies
        if fault or self.inventions or any(refused.values()) or FINALIZED.encode() in body:
            return await self._call_by_call(sent, fault, refused)
        return await self.chain.rpc.post(body)

    def _may_mislead(self):
        return bool(self.inventions) or self.fault not in (*ANY_NODE, *KEPT)

    def _forgot(self, fault, call):
        method, head = call["method"], self.chain.height
        height = self._height_of(block_named_by(method, call["params"]), head)
        depths = KEPT.get(fault, KEPT[None])
        if error := height is not None and forgotten(method, head - height, *depths):
            self._witness.note_forgotten(head - depths[0])
            self._tally["calls for what a node had forgotten"] += 1
            return {"error": error}
        return None

    def _height_of(self, block, head):
        """None for a call that names no block, or one that never was."""
        if block in HEAD:
            return head
        if block == FINALIZED:
            final = self._witness.final_height
            return final if head == self.chain.height else min(final, head - LEAST_FINALITY_LAG)
        if block and is_hash(block):
            return known.height if (known := self._witness.blocks.get(block)) else None
        return int(block, 16) if block and block.startswith("0x") else None

    async def _answer(self, fault, method, params):
        head = min(self._stuck_at, self.chain.height) if fault == "lags" else self.chain.height
        if FINALIZED in params:
            final = hex(self._height_of(FINALIZED, head))
            params = [final if each == FINALIZED else each for each in params]
        if fault == "lags":
            return await self._answer_as_of(head, method, params)
        if fault == "shows a dead branch" and (
            reply := await self._from_dead_branch(method, params)
        ):
            return reply
        return await self._lie(fault, method, params) or await self._with_inventions(method, params)

    async def _answer_as_of(self, head, method, params):
        if method == "eth_blockNumber":
            return {"result": hex(head)}
        if method == "eth_getLogs" and "blockHash" not in params[0]:
            # Of a range, a node that is behind gives what it has, and no error.
            first, last = self._heights_asked_for(method, params, head)
            if first > head:
                return {"result": []}
            params = [{**params[0], "fromBlock": hex(first), "toBlock": hex(min(last, head))}]
        elif (self._height_of(block_named_by(method, params), head) or 0) > head:
            return {"result": None} if method in NULL_IF_UNKNOWN else UNKNOWN_BLOCK
        pinned = [hex(head) if each in HEAD else each for each in params]
        reply = await self._with_inventions(method, pinned)
        result = reply.get("result")
        is_ahead = isinstance(result, dict) and int(result.get("blockNumber") or "0x0", 16) > head
        return {"result": None} if is_ahead else reply

    def _heights_asked_for(self, method, params, head):
        if method == "eth_getLogs" and "blockHash" not in (query := params[0]):
            ends = query.get("fromBlock", "latest"), query.get("toBlock", "latest")
            return [self._height_of(each, head) for each in ends]
        height = self._height_of(block_named_by(method, params), head)
        return (-1, -1) if height is None else (height, height)

    async def _from_dead_branch(self, method, params):
        """Its head and its balances are the last dead branch's, and its blocks the chain's."""
        if not (branch := self.chain.dead_branch()):
            return None
        block, top = block_named_by(method, params), branch[-1]
        if method == "eth_blockNumber":
            return {"result": hex(top.height)}
        if method == "eth_getBlockByNumber" and params == ["latest", False]:
            return {"result": top.header}
        if method == "eth_call":
            names = {"latest": top} | {key: b for b in branch for key in (b.hash, hex(b.height))}
            if block in names:
                fork = hex(branch[0].height - 1)
                balances = self.chain.balances_in(branch[: branch.index(names[block]) + 1])
                return await self._ask(method, [params[0], fork, self.chain.overrides(balances)])
        return None

    async def _lie(self, fault, method, params):
        """None where this fault leaves the call alone."""
        sometimes = self._random.random() < 0.6
        match fault, method:
            case "answers null", _ if sometimes and method != SEND:
                return {"result": None}
            case "answers calls with nothing", "eth_call" if "to" not in params[0]:
                return {"result": "0x"}
            case "hides logs", "eth_getLogs":
                return {"result": []}
            case "hides logs", "eth_getBlockReceipts" if sometimes:
                return {"result": []}
            case "gives another block's logs", "eth_getLogs":
                query = {key: each for key, each in params[0].items() if not key.endswith("Block")}
                return await self._ask(method, [{**query, "blockHash": self._recent_hash()}])
            case "leaves out transactions", "eth_getBlockByNumber" | "eth_getBlockByHash":
                block = (await self._ask(method, params)).get("result")
                return block and {"result": {**block, "transactions": []}}
            case "swallows broadcasts", "eth_sendRawTransaction":
                return await self._ask("web3_sha3", params)
        return None

    async def _with_inventions(self, method, params):
        first, last = self._heights_asked_for(method, params, self.chain.height)
        blocks = {each: self._witness.block_at(each.height) for each in self.inventions}
        blocks = {each: block for each, block in blocks.items() if block}
        for each, block in blocks.items():
            if result := each.answer(method, params, block):
                return {"result": result}
        if method == "eth_call" and (made := [each for each in blocks if each.height <= last]):
            balances = {(each.address, each.token): each.units for each in made}
            params = [*params[:2], self.chain.overrides(balances)]
        reply = await self._ask(method, params)
        for each, block in blocks.items():
            if first <= each.height <= last and reply.get("result") is not None:
                reply["result"] = each.add_to(method, params, reply["result"], block)
        return reply
