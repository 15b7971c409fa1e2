"""Anvil as Base is: five blocks a second, the preset's tokens, and a provider's plan in front."""

from contextlib import contextmanager
from decimal import Decimal

import psycopg

from gateway.demo.dev_chain import PAYER, TOKENS, call_data
from gateway.networks.evm import calls
from gateway.networks.evm.presets import EVM_PRESETS
from tests.benchmarks.watching import issue_addresses
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.metered_node import MeteredNode

BASE = EVM_PRESETS["base"]
FINALITY_BLOCKS = round(BASE["finality_seconds"] / BASE["block_seconds"])
CONTRACTS = {symbol: token["contract"] for symbol, token in BASE["tokens"].items()}

# More than an idle poll's worth. Each grows with the chain, and from Prague on much faster.
KEPT_STATES = 700
OPTIONS = "--base-fee", "5000000", "--hardfork", "cancun"


class Base:
    def __init__(self, chain, node):
        self.chain, self.node = chain, node

    @property
    def section(self):
        """Default settings. Six of them need six chain ids."""
        return {"preset": "base", "chain_id": self.chain.chain_id, "rpc_url": self.node.url}

    def pay(self, payment, by_contract=False):
        quote = payment["quote"]
        address, amount = quote["address"], Decimal(quote["amount"])
        if quote["asset"] in CONTRACTS:
            data = call_data("transfer(address,uint256)", address, int(amount * 10**6))
            return self.chain.send({"to": CONTRACTS[quote["asset"]], "data": data})
        if by_contract:
            data, wei = call_data("forward(address)", address), int(amount * 10**18)
            return self.chain.send({"to": self.batcher, "data": data, "value": wei})
        return self.chain.pay(address, "ETH", amount)


@contextmanager
def running_base(meter, chain_id=BASE["chain_id"], **pruning):
    with (
        running_chain("base", chain_id, *OPTIONS, kept_states=KEPT_STATES) as chain,
        MeteredNode(chain.url, meter, finalized_depth=FINALITY_BLOCKS, **pruning) as node,
    ):
        base = Base(chain, node)
        base.batcher = chain.deploy("batcher")
        chain.send(calls.deployment().as_dict())
        for symbol, contract in CONTRACTS.items():
            chain.rpc("anvil_setCode", contract, chain.rpc("eth_getCode", TOKENS[symbol], "latest"))
            for slot in map(hex, range(3)):
                value = chain.rpc("eth_getStorageAt", TOKENS[symbol], slot, "latest")
                chain.rpc("anvil_setStorageAt", contract, slot, value)
            for holder in (PAYER, base.batcher):
                mint = call_data("mint(address,uint256)", holder, 10**15)
                chain.send({"to": contract, "data": mint})
        chain.mine(100)
        chain.set_clock()
        with chain.mining_every(BASE["block_seconds"]):
            yield base


def add_old_addresses(database_url, count):
    with psycopg.connect(database_url, autocommit=True) as connection:
        issue_addresses(connection, "evm", "0x" + 32 * "d", count)
