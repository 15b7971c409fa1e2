"""Reads a chain from its real node, and remembers every branch that it ever had."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

CONFIRMATIONS = 3
TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


@dataclass(eq=False)
class Block:
    hash: str
    parent: str
    height: int
    transfers: list = field(default_factory=list)
    # By transaction: who sent it, and the fee.
    fees: dict = field(default_factory=dict)
    # No earlier than it was mined.
    seen_at: float = field(default_factory=time.time)
    most_confirmations: int = 1
    is_on_chain: bool = True


@dataclass(eq=False)
class Transfer:
    network: str
    block: Block
    tx_hash: str
    # On Litecoin, the transaction whose coin it spends.
    sender: str | None
    recipient: str
    asset: str
    amount: Decimal
    # Coin that a contract sent, which leaves no log.
    is_inner: bool = False
    # A reorg took it, and the chain grew the required confirmations past it without it.
    was_given_up: bool = False

    @property
    def identity(self):
        """The same for a fee bump, and not for another payment of the same amount."""
        signer, _ = self.block.fees.get(self.tx_hash, (self.sender, 0))
        return signer, self.recipient, self.asset, self.amount


class Witness:
    def __init__(self, network, rpc):
        self.network = network
        self.rpc = rpc
        self.blocks = {}
        self.chain = []
        self._received = defaultdict(list)
        self._sent = defaultdict(list)
        self._missing = []

    async def look(self):
        """To be called after each block is mined, so that none comes and goes unseen."""
        block = await self._read_head()
        while self.chain and self.chain[-1].hash != block.parent:
            gone = self.chain.pop()
            gone.is_on_chain = False
            self._missing += gone.transfers
        self.blocks[block.hash] = block
        self.chain.append(block)
        for depth, below in enumerate(reversed(self.chain[-CONFIRMATIONS:]), 1):
            below.most_confirmations = max(below.most_confirmations, depth)
        for transfer in block.transfers:
            self._received[transfer.recipient].append(transfer)
            self._sent[transfer.sender].append(transfer)

        back = {each.identity for each in block.transfers}
        missing, self._missing = self._missing, []
        for each in missing:
            if each.identity not in back:
                each.was_given_up = block.height >= each.block.height + CONFIRMATIONS
                self._missing += [] if each.was_given_up else [each]
        return block

    def ever_sent_to(self, address):
        return self._received.get(address.lower(), [])

    def sent_to(self, address):
        return [each for each in self.ever_sent_to(address) if each.block.is_on_chain]

    def sent_by(self, address):
        return [each for each in self._sent.get(address.lower(), []) if each.block.is_on_chain]


class EvmWitness(Witness):
    """It takes coin from Parity-style traces, which the gateway does not use."""

    def __init__(self, network, rpc, tokens):
        super().__init__(network, rpc)
        self.tokens = {contract.lower(): symbol for symbol, contract in tokens.items()}

    async def _read_head(self):
        head = await self.rpc("eth_getBlockByNumber", "latest", False)
        block = Block(head["hash"], head["parentHash"], int(head["number"], 16))
        if not head["transactions"]:
            return block

        def add(tx_hash, sender, recipient, asset, units, is_inner=False):
            if amount := _whole(int(units, 16), asset):
                moved = sender, recipient, asset, amount, is_inner
                block.transfers.append(Transfer(self.network, block, tx_hash, *moved))

        for receipt in await self.rpc("eth_getBlockReceipts", head["number"]):
            tx_hash = receipt["transactionHash"]
            fee = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
            block.fees[tx_hash] = receipt["from"], _whole(fee, "ETH")
            for log in receipt["logs"]:
                if log["address"] in self.tokens and log["topics"][0] == TRANSFER_TOPIC:
                    sender, recipient = ["0x" + topic[-40:] for topic in log["topics"][1:]]
                    add(tx_hash, sender, recipient, self.tokens[log["address"]], log["data"])

        failed = set()
        for trace in await self.rpc("trace_block", head["number"]):
            tx_hash, path, did = trace["transactionHash"], trace["traceAddress"], trace["action"]
            if trace.get("error"):
                failed.add((tx_hash, *path))
            if any((tx_hash, *path[:depth]) in failed for depth in range(len(path) + 1)):
                continue
            if trace["type"] == "suicide":
                add(tx_hash, did["address"], did["refundAddress"], "ETH", did["balance"], True)
            elif did.get("callType") == "call":
                add(tx_hash, did["from"], did["to"], "ETH", did["value"], bool(path))
        return block


class LitecoinWitness(Witness):
    async def _read_head(self):
        head = await self.rpc("getblock", await self.rpc("getbestblockhash"), 2)
        block = Block(head["hash"], head["previousblockhash"], head["height"])
        block.transfers = [
            Transfer(self.network, block, tx["txid"], coin, address, "LTC", output["value"])
            for tx in head["tx"]
            for coin in [tx["vin"][0].get("txid")]
            for output in tx["vout"]
            for address in output["scriptPubKey"].get("addresses", [])
        ]
        return block


def _whole(units, asset):
    return Decimal(units).scaleb(-18 if asset == "ETH" else -6)
