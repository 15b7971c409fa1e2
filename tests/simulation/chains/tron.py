"""The demo's stand-in for Tron, as a java-tron node and as TronGrid."""

from copy import copy, deepcopy

from gateway.demo import tron_chain
from gateway.demo.tron_node import PAYER, TronNode, coin_transfer, token_transfer
from gateway.networks.tron.addresses import hex_of, spell
from tests.simulation.chains.feed import SHARED_SETTINGS, FeedNode, SharedChain
from tests.support.nodes.tron import OTHER_CONTRACT, out_of_energy, trc10_transfer


class _Node(TronNode):
    solid_height = 0


class TronChain(SharedChain):
    name, wallet, assets = tron_chain.TronChain.name, tron_chain.TronChain.wallet, ("TRX", "USDT")

    def __init__(self, random, tally):
        super().__init__(random, tally)
        self.node = _Node()
        self.nodes = [TronServer(self, random, tally) for _ in range(2)]
        self._step()

    def section(self, urls, seed):
        """A java-tron node is asked before TronGrid, so with an even seed there is none."""
        section = tron_chain.TronChain(0).config_section(1, 1) | SHARED_SETTINGS
        return section | {"rpc_url": urls[: seed % 2], "trongrid_url": urls[seed % 2 :]}

    def new_address(self, random):
        return spell("41" + random.randbytes(20).hex())

    def _sign(self, transaction):
        to, units = hex_of(transaction.address), int(transaction.amount.scaleb(6))
        match transaction.route, transaction.asset:
            case "failing", _:
                entry = out_of_energy(to, units)
            case "counterfeit", "TRX":
                entry = trc10_transfer(to, units)
            case "counterfeit", "USDT":
                entry = token_transfer(PAYER, to, units, OTHER_CONTRACT)
            case route, asset:
                sender = hex_of(self.wallet) if route == "from the merchant" else PAYER
                entry = (coin_transfer if asset == "TRX" else token_transfer)(sender, to, units)
        return entry["info"]["id"], entry

    def _add(self, transactions):
        self.node.mine(*[deepcopy(each.signed) for each in transactions])
        return len(self.node.blocks) - 1

    def _drop(self, transaction):
        """The fork has the others in new blocks. A node that lags keeps the old ones."""
        first = self.node.entries[transaction.tx_hash]["info"]["blockNumber"]
        for height, block in enumerate(self.node.blocks[first:], first):
            kept = [each for each in block["entries"] if each["info"]["id"] != transaction.tx_hash]
            self.node.mine(*deepcopy(kept), height=height)
            for each in kept:
                self.witness.note_moved(each["info"]["id"])

    def _finalize(self, height):
        self.node.solid_height = height


class TronServer(FeedNode):
    faults = (*FeedNode.faults, "has a slow index", "lists everything twice")

    def misbehave(self, fault):
        super().misbehave(fault)
        self._past = past = copy(self.chain.node)
        past.blocks, past.entries = list(past.blocks), dict(past.entries)

    async def _answer(self, request, body):
        node = self._past if self._is_stale() else self.chain.node
        if request.path.startswith("/v1") and self.fault == "has a slow index":
            self.chain.witness.hidden |= node.entries.keys() - self._past.entries.keys()
            node = self._past
        if self.fault == "lists everything twice":
            node = copy(node)
            node.indexed = (2 * self.chain.node.indexed()).copy
        return node.answer(request.path_qs, body)
