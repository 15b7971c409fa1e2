import subprocess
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

    def send_raw(self, raw):
        self.receipt(self.web3.eth.send_raw_transaction(raw))

    def deploy(self, name, types=(), arguments=()):
        code = compile_contract(Path(__file__).parent / "contracts" / f"{name}.vy")
        return self.receipt(self.send({"data": code + encode(types, arguments)}))["contractAddress"]


@contextmanager
def running_chain(name, chain_id, *options, tokens=True):
    chain = Chain(name, f"Dev chain {name[-1].upper()}", chain_id, free_port())
    with subprocess.Popen([*chain.command(), *options]) as process:
        try:
            eventually(chain.is_up)
            if tokens:
                chain.prepare()
            yield chain
        finally:
            process.kill()
