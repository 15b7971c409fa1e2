"""JSON-RPC to a real node, past the proxies that misbehave."""

import json
from decimal import Decimal


class RpcError(Exception):
    pass


class Rpc:
    def __init__(self, http, url):
        self._http, self.url = http, url

    async def __call__(self, method, *params):
        (result,) = await self.each(method, [params])
        return result

    async def each(self, method, calls):
        batch = [
            {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            for number, params in enumerate(calls)
        ]
        if not batch:
            return []
        _, body = await self.post(json.dumps(batch))
        replies = sorted(json.loads(body, parse_float=Decimal), key=lambda reply: reply["id"])
        for reply in replies:
            if reply.get("error"):
                raise RpcError(f"{method}{calls[reply['id']]}: {reply['error']}")
        return [reply["result"] for reply in replies]

    async def post(self, body):
        headers = {"content-type": "application/json"}
        async with self._http.post(self.url, data=body, headers=headers) as reply:
            return reply.status, await reply.read()
