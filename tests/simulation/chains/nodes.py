"""The nodes that the gateway sees: proxies of a real one, which lag, fail and lie when told to."""

import asyncio
import json
import time

from aiohttp import web

from tests.simulation.serving import body_of, hang_up

ANY_NODE = ("is down", "throttles", "hangs", "cuts answers short", "limits batches", "lags")
SEND = "eth_sendRawTransaction"


class Node:
    """The faults that any JSON-RPC server can have."""

    faults = ANY_NODE

    def __init__(self, chain, random, tally):
        self.chain, self._random, self._tally = chain, random, tally
        self.fault = None
        self._stuck_at = 0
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

        if self._may_mislead():
            self.chain.witness.misled_at.append(time.time())
        async with self.chain.turns.reading():
            status, answer = await self._serve(body, sent, fault)

        while calls[0]["method"] == SEND and status == 200 and self.at_broadcast:
            self.at_broadcast.pop()()
        # By the time that this answer arrives, it is stale.
        while fault == self.fault == "hangs":
            await asyncio.sleep(0.1)
        if fault == "loses its answers to broadcasts" and calls[0]["method"] == SEND:
            return hang_up(request)
        if fault == "cuts answers short" and self._random.random() < 0.5:
            answer = answer[: self._random.randrange(len(answer))]
        return web.Response(status=status, body=answer, content_type="application/json")

    def _may_mislead(self):
        return self.fault not in (None, *ANY_NODE)

    async def _serve(self, body, sent, fault):
        return await (self._call_by_call(sent, fault, {}) if fault else self.chain.rpc.post(body))

    async def _call_by_call(self, sent, fault, refused):
        calls = sent if isinstance(sent, list) else [sent]
        replies = []
        for call in calls:
            key, method, params = call["id"], call["method"], call["params"]
            reply = refused.get(key) or await self._answer(fault, method, params)
            replies.append({**reply, "jsonrpc": "2.0", "id": key})
        return 200, json.dumps(replies[::-1] if calls is sent else replies[0])

    async def _answer(self, fault, method, params):
        raise NotImplementedError

    async def _ask(self, method, params):
        call = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
        return json.loads((await self.chain.rpc.post(json.dumps(call)))[1])

    def _recent_hash(self):
        return self._random.choice(self.chain.witness.chain[-5:]).hash


class LitecoinNode(Node):
    faults = (*ANY_NODE, "alters blocks", "gives another block")

    async def _answer(self, fault, method, params):
        reply = await self._ask(method, params)
        match fault, method:
            case "lags", "getblockchaininfo":
                # Core hears of headers first, so it knows that it is behind.
                height = min(self._stuck_at, self.chain.height)
                best = await self.chain.rpc("getblockhash", height)
                return {"result": {**reply["result"], "blocks": height, "bestblockhash": best}}
            case "alters blocks", "getblock":
                raw = bytearray.fromhex(reply["result"])
                raw[self._random.randrange(len(raw))] ^= 1 << self._random.randrange(8)
                return {"result": raw.hex()}
            case "gives another block", "getblock":
                return await self._ask(method, [self._recent_hash(), 0])
        return reply
