"""A JSON-RPC proxy in front of a real node, for the faults that the node cannot be made to have."""

from collections import Counter

import urllib3

from tests.support.outside.servers import LocalServer
from tests.support.waiting import eventually

KEY = "s3cr3t-provider-key"


class Fault(Exception):
    """Raised by a hook to answer one call with a JSON-RPC error."""

    def __init__(self, message, code=-32000):
        self.error = {"code": code, "message": message}


class FaultyNode(LocalServer):
    """`on_request(json)` may give an HTTP answer. `on_call(method, params, ask)` gives a result."""

    keeps_connections = True

    def __init__(self, upstream):
        self.upstream = upstream
        # It takes a third of the processor's time that httpx does.
        login = urllib3.make_headers(basic_auth=urllib3.util.parse_url(upstream).auth)
        self._client = urllib3.PoolManager(headers=login, maxsize=16, timeout=60)
        self.calls = Counter()
        self.mend()
        super().__init__(self._answer)
        self.url += f"/v2/{KEY}"

    def mend(self):
        self.on_request = lambda request: None
        self.on_call = lambda method, params, ask: ask()

    def ask(self, method, params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = self._client.request("POST", self.upstream, json=call).json()
        if reply.get("error"):
            raise Fault(reply["error"]["message"], reply["error"]["code"])
        return reply["result"]

    def wait_for_calls(self, method, count):
        target = self.calls[method] + count
        eventually(lambda: self.calls[method] >= target)

    def _answer(self, request):
        sent = request.json
        if refusal := self.on_request(sent):
            return refusal
        # Providers answer a batch in any order.
        return 200, [*map(self._one, reversed(sent))] if isinstance(sent, list) else self._one(sent)

    def _one(self, call):
        method, params = call["method"], call["params"]
        try:
            outcome = {"result": self.on_call(method, params, lambda: self.ask(method, params))}
        except Fault as fault:
            outcome = {"error": fault.error}
        self.calls[method] += 1
        return {"jsonrpc": "2.0", "id": call["id"], **outcome}
