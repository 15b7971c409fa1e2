"""A node with no traces that replays two real Ethereum blocks, in turn, as an endless chain.

The height is worked into every hash and address, so that no two blocks pay the same people.
In each block, one token transfer goes to one of a thousand addresses that the benchmark issues.
"""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress

import msgspec
import uvloop

from gateway.networks.evm.addresses import DEPLOYMENT_PROXY, deployed_by_proxy
from gateway.networks.evm.presets import EVM_PRESETS
from tests.benchmarks.watching import FIRST_HEIGHT, ISSUED_PREFIX
from tests.support.shared_data import shared_file
from watchers.evm.movements import TRANSFER_TOPIC
from watchers.evm.verification import NO_BLOCK, TRIAL_CODE

HEIGHT, PARENT, OURS, TIME = "@HEIGHT@", "@PARENT@", "@ISSUED@", "@TIME@"
HASH_PREFIX = "0x" + 56 * "b"
TOKENS = [token["contract"].lower() for token in EVM_PRESETS["ethereum"]["tokens"].values()]


def template(value):
    return re.split(rb"(@[A-Z]+@)", msgspec.json.encode(value))


def block_templates(block):
    place = {"blockHash": HASH_PREFIX + HEIGHT, "blockNumber": f"0x{HEIGHT}"}
    transactions = [
        {**tx, **place, "to": tx["to"] and tx["to"][:-8] + HEIGHT} for tx in block["transactions"]
    ]
    header = {
        **block,
        "number": f"0x{HEIGHT}",
        "hash": HASH_PREFIX + HEIGHT,
        "parentHash": HASH_PREFIX + PARENT,
        "timestamp": f"0x{TIME}",
    }
    hashes = [tx["hash"] for tx in transactions]
    return template({**header, "transactions": hashes}), template(
        {**header, "transactions": transactions}
    )


def logs_template(logs):
    transfers = [
        {
            **log,
            "blockHash": HASH_PREFIX + HEIGHT,
            "transactionHash": log["transactionHash"][:-8] + HEIGHT,
            "topics": [TRANSFER_TOPIC, *(topic[:-8] + HEIGHT for topic in log["topics"][1:])],
        }
        for log in logs
        if log["address"] in TOKENS and log["topics"][0] == TRANSFER_TOPIC
    ]
    paying = next(log for log in transfers if int(log["data"], 16))
    paying["topics"][2] = "0x" + 24 * "0" + ISSUED_PREFIX[2:] + OURS
    return template(transfers)


def recorded(name):
    return [
        reply["result"] for reply in json.loads(shared_file(f"ethereum/rpc/{name}").read_text())
    ]


BLOCKS = [block_templates(block) for block in recorded("block-18000000.json")]
LOGS = logs_template(recorded("logs-18000000.json")[1])


def filled(pieces, height):
    numbers = {HEIGHT: height, PARENT: height - 1, OURS: height % 1000, TIME: int(time.time())}
    values = {name.encode(): b"%08x" % number for name, number in numbers.items()}
    pieces = pieces.copy()
    pieces[1::2] = map(values.get, pieces[1::2])
    return b"".join(pieces)


class Chain:
    base, since, blocks_per_second, delay, calls = FIRST_HEIGHT, 0, 0, 0, 0

    def head(self):
        return self.base + int((time.monotonic() - self.since) * self.blocks_per_second)

    def result(self, method, params):
        self.calls += not method.startswith("bench_")
        match method:
            case "eth_getBlockByNumber":
                height = int(params[0], 16) if params[0].startswith("0x") else self.head()
                return filled(BLOCKS[height % 2][params[1]], height)
            case "eth_getLogs":
                return filled(LOGS, int(params[0]["blockHash"][-8:], 16))
            case "eth_call" if params[0].get("to") == DEPLOYMENT_PROXY:
                return b'"0x%s"' % deployed_by_proxy(TRIAL_CODE).hex().encode()
            case "eth_call" if params[1] != {"blockHash": NO_BLOCK}:
                # The decimals of a token, or else empty balances.
                data = params[0]["data"]
                count = int(data[-8:-4], 16) * int(data[-4:], 16)
                return b'"0x06"' if "to" in params[0] else b'"0x00%04x"' % count
            case "eth_chainId" | "eth_getCode":
                return b'"0x1"'
            case "bench_set":
                self.base, self.since = self.head() + params[0], time.monotonic()
                _, self.blocks_per_second, self.delay = params
                return b"%d" % self.base
            case "bench_state":
                return b"[%d, %d]" % (self.head(), self.calls)

    def answer(self, call):
        result = self.result(call["method"], call["params"])
        if result is None:
            return [b'{"id":%d,"error":{"code":-32601,"message":"no such method"}}' % call["id"]]
        return [b'{"jsonrpc":"2.0","id":%d,"result":' % call["id"], result, b"}"]


async def main():
    chain = Chain()

    async def serve(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            sent = msgspec.json.decode(body := await reader.readexactly(length))
            if isinstance(sent, list):
                pieces = [piece for call in sent for piece in (b",", *chain.answer(call))]
                pieces = [b"[", *pieces[1:], b"]"]
            else:
                pieces = chain.answer(sent)
            if chain.delay and b"bench" not in body:
                await asyncio.sleep(chain.delay)
            status = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % sum(map(len, pieces))
            writer.writelines([status, *pieces])

    async def serve_until_closed(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await serve(reader, writer)

    server = await asyncio.start_server(serve_until_closed, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


uvloop.run(main())
