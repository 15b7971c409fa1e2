import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from eth_abi import encode

from gateway.demo.dev_chain import DevChain
from gateway.demo.run import free_port
from tests.support.vyper_code import compile_contract
from tests.support.waiting import eventually


class Chain(DevChain):
    """Mines a block for each transaction."""

    def send(self, transaction):
        tx_hash = super().send(transaction)
        if self.rpc("anvil_getAutomine"):
            self.receipt(tx_hash)
        return tx_hash

    def receipt(self, tx_hash):
        return self.web3.eth.wait_for_transaction_receipt(tx_hash, poll_latency=0.005)

    def height_of(self, tx_hash):
        return self.receipt(tx_hash)["blockNumber"]

    def drop(self, tx_hash):
        """Reorgs the transaction away, and returns its bytes for mining it again."""
        raw = self.rpc("eth_getRawTransactionByHash", tx_hash)
        self.reorg_from(self.height_of(tx_hash))
        return raw

    @contextmanager
    def mining_every(self, seconds):
        """Anvil's own interval can only be set in whole seconds once it runs."""
        stop = threading.Event()

        def mine():
            due = time.monotonic()
            while not stop.wait(max((due := due + seconds) - time.monotonic(), 0)):
                self.rpc("evm_mine")
                due = max(due, time.monotonic() - 1)

        self.rpc("evm_setAutomine", False)
        with ThreadPoolExecutor(1) as thread:
            mining = thread.submit(mine)
            try:
                yield
            finally:
                stop.set()
                mining.result()

    def send_raw(self, raw):
        self.receipt(self.web3.eth.send_raw_transaction(raw))

    def deploy(self, name, types=(), arguments=()):
        code = compile_contract(Path(__file__).parent / "contracts" / f"{name}.vy")
        return self.receipt(self.send({"data": code + encode(types, arguments)}))["contractAddress"]


@contextmanager
def running_chain(name, chain_id, *options, tokens=True, kept_states=None):
    chain = Chain(name, f"Dev chain {name[-1].upper()}", chain_id, free_port())
    command = chain.command()
    if kept_states:
        command[command.index("--prune-history") + 1] = str(kept_states)
    with subprocess.Popen([*command, *options]) as process:
        try:
            eventually(chain.is_up)
            if tokens:
                chain.prepare()
            yield chain
        finally:
            process.kill()
