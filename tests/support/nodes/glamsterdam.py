"""An EVM with the gas prices of Ethereum's Glamsterdam fork, behind JSON-RPC."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from eth_abi import encode
from web3 import Web3

from gateway.networks.evm.addresses import DEPLOYMENT_PROXY
from tests.support.outside.servers import LocalServer
from tests.support.vyper_code import compile_contract

CHAIN_ID = 31339
BASE_FEE = 10**9
# It has only the one state, whichever block is asked for.
BLOCK_HASH = "0x" + 32 * "11"

_HERE = Path(__file__).parent
# Beside the virtual environment.
_PACKAGES = Path(sys.prefix).parent / ".tools" / "ethereumjs" / "node_modules"


class GlamsterdamNode(LocalServer):
    def __init__(self, process):
        self._process, self._lock = process, threading.Lock()
        self.calls = Counter()
        super().__init__(self._answer)

    def rpc(self, method, *params):
        reply = self._reply(method, params)
        assert "error" not in reply, reply
        return reply["result"]

    def gas_used(self, call):
        """Of any call, given as `eth_call` takes it. It changes nothing."""
        return self.rpc("dev_gasUsed", call)

    def send(self, call):
        """For setting the stage: from any sender, with no key and no fee."""
        return self.rpc("dev_send", call)

    def deploy(self, name, types=(), arguments=()):
        code = compile_contract(_HERE / "contracts" / f"{name}.vy") + encode(types, arguments)
        return Web3.to_checksum_address(self.send({"data": "0x" + code.hex()}))

    def _reply(self, method, params):
        with self._lock:
            print(json.dumps({"method": method, "params": params}), file=self._process.stdin)
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())

    def _answer(self, request):
        def one(call):
            self.calls[call["method"]] += 1
            reply = self._reply(call["method"], call["params"])
            return {"jsonrpc": "2.0", "id": call["id"], **reply}

        sent = request.json
        return 200, [*map(one, sent)] if isinstance(sent, list) else one(sent)


@contextmanager
def running_glamsterdam(anvil):
    """The deployment proxy's code is copied from `anvil`. `./run test` installs the packages."""
    script = _HERE / "ethereumjs_node.cjs"
    with (
        subprocess.Popen(
            ["node", "--min-semi-space-size=64", script, "amsterdam", str(CHAIN_ID), str(BASE_FEE)],
            env=os.environ | {"NODE_PATH": str(_PACKAGES)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
        GlamsterdamNode(process) as node,
    ):
        node.rpc(
            "dev_setCode", DEPLOYMENT_PROXY, anvil.web3.eth.get_code(DEPLOYMENT_PROXY).to_0x_hex()
        )
        yield node
