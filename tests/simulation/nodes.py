"""The nodes that the gateway sees: proxies of a real one, which lag, fail and lie when told to.

None of them invents a consistent chain, which the gateway says that it would believe.
"""

import asyncio
import json

from aiohttp import web

from tests.simulation.serving import body_of, hang_up

ANY_NODE = ("is down", "throttles", "hangs", "cuts answers short", "limits batches", "lags")
EVM_FAULTS = (
    *ANY_NODE,
    "answers null",
    "hides logs",
    "gives another block's logs",
    "leaves out transactions",
    "shows a dead branch",
    "loses its answers to broadcasts",
    "swallows broadcasts",
)
LITECOIN_FAULTS = (*ANY_NODE, "alters blocks", "gives another block")
SEND = "eth_sendRawTransaction"


class Node:
    def __init__(self, chain, random, tally, has_traces=True):
        self.chain, self._random, self._tally = chain, random, tally
        self._has_traces = has_traces
        self.faults = LITECOIN_FAULTS if chain.assets == ("LTC",) else EVM_FAULTS
        self.fault = None
        self._stuck_at = 0
        self._heads = {}
        # Each is called once, after a transaction has reached the chain and before the answer.
        self.at_broadcast = []

    def misbehave(self, fault):
        self.fault, self._stuck_at = fault, self.chain.height - self._random.randint(0, 3)

    async def handle(self, request):
        if (body := await body_of(request)) is None:
            return hang_up(request)
        sent, fault = json.loads(body), self.fault
        calls = sent if isinstance(sent, list) else [sent]
        self._tally["requests to a faulty node"] += bool(fault)
        if fault == "is down":
            return hang_up(request)
        if fault == "throttles" and self._random.random() < 0.7:
            return web.Response(status=429, headers={"Retry-After": "1"})
        if fault == "limits batches" and len(calls) > 2:
            return web.Response(status=413)

        async with self.chain.turns.reading():
            if fault or (not self._has_traces and b"debug_trace" in body):
                replies = [await self._answer(call, fault) for call in calls]
                status, answer = 200, json.dumps(replies[::-1] if calls is sent else replies[0])
            else:
                status, answer = await self.chain.rpc.post(body)
                if b'["latest",false]' in body and calls is not sent:
                    self._remember_head(json.loads(answer)["result"])

        while calls[0]["method"] == SEND and self.at_broadcast:
            self.at_broadcast.pop()()
        # By the time that this answer arrives, it is stale.
        while fault == self.fault == "hangs":
            await asyncio.sleep(0.1)
        if fault == "loses its answers to broadcasts" and calls[0]["method"] == SEND:
            return hang_up(request)
        if fault == "cuts answers short" and self._random.random() < 0.5:
            answer = answer[: self._random.randrange(len(answer))]
        return web.Response(status=status, body=answer, content_type="application/json")

    def _remember_head(self, head):
        self._heads[head["hash"]] = head
        if len(self._heads) > 50:
            del self._heads[next(iter(self._heads))]

    async def _ask(self, method, params):
        call = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
        return json.loads((await self.chain.rpc.post(json.dumps(call)))[1])

    async def _answer(self, call, fault):
        method, params = call["method"], call["params"]
        if method.startswith("debug_trace") and not self._has_traces:
            reply = {"error": {"code": -32601, "message": "the method does not exist"}}
        elif fault == "lags":
            reply = await self._answer_as_of(min(self._stuck_at, self.chain.height), method, params)
        else:
            reply = await self._lie(fault, method, params) or await self._ask(method, params)
        return {**reply, "jsonrpc": "2.0", "id": call["id"]}

    async def _answer_as_of(self, height, method, params):
        pinned = [hex(height) if each in ("latest", "pending") else each for each in params]
        reply = await self._ask(method, pinned)
        result = reply.get("result")
        if method == "eth_blockNumber":
            return {"result": hex(height)}
        if method == "getblockchaininfo":
            # Core hears of headers first, so it knows that it is behind.
            best = await self.chain.rpc("getblockhash", height)
            return {"result": {**result, "blocks": height, "bestblockhash": best}}
        if method.startswith("eth_") and isinstance(result, dict):
            number = result.get("number") or result.get("blockNumber") or "0x0"
            return {"result": None} if int(number, 16) > height else reply
        return reply

    async def _lie(self, fault, method, params):
        """None where this fault leaves the call alone."""
        witness, sometimes = self.chain.witness, self._random.random() < 0.6
        match fault, method:
            case "answers null", _ if sometimes and method != SEND:
                return {"result": None}
            case "hides logs", "eth_getLogs":
                return {"result": []}
            case "hides logs", "eth_getBlockReceipts" if sometimes:
                return {"result": []}
            case "gives another block's logs", "eth_getLogs":
                other = self._random.choice(witness.chain[-5:]).hash
                return await self._ask(method, [{**params[0], "blockHash": other}])
            case "leaves out transactions", "eth_getBlockByNumber":
                block = (await self._ask(method, params)).get("result")
                return block and {"result": {**block, "transactions": []}}
            case "shows a dead branch", "eth_getBlockByNumber" if params == ["latest", False]:
                known = filter(None, map(witness.blocks.get, self._heads))
                dead = [each.hash for each in known if not each.is_on_chain]
                return dead and {"result": self._heads[dead[-1]]}
            case "swallows broadcasts", "eth_sendRawTransaction":
                return await self._ask("web3_sha3", params)
            case "alters blocks", "getblock":
                raw = bytearray.fromhex((await self._ask(method, params))["result"])
                raw[self._random.randrange(len(raw))] ^= 1 << self._random.randrange(8)
                return {"result": raw.hex()}
            case "gives another block", "getblock":
                return await self._ask(method, [self._random.choice(witness.chain[-5:]).hash, 0])
        return None
