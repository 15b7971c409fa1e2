"""An anvil chain, and its payers' transactions."""

import time
from contextlib import contextmanager, suppress
from importlib.resources import files

from eth_abi import encode

from gateway.demo.dev_chain import DEPLOYER, TOKENS, call_data
from tests.simulation.chain import PURSES, Chain
from tests.simulation.model.witness import EvmWitness
from tests.simulation.rpc import Rpc, RpcError
from tests.support.anvil import running_chain

PLENTY = 10**15
GAS = {"gas": hex(200_000), "maxFeePerGas": hex(10**13)}


@contextmanager
def running_anvil(name, chain_id):
    options = "--accounts", str(PURSES + 2), "--gas-limit", str(100_000_000)
    with running_chain(name, chain_id, *options) as node:
        yield node


class EvmChain(Chain):
    assets = ("ETH", "USDC", "USDT")

    def __init__(self, node, http, random, tally):
        rpc = Rpc(http, node.url)
        super().__init__(node.name, rpc, EvmWitness(node.name, rpc, TOKENS), random, tally)
        self._batcher = node.deploy("batcher")
        code = bytes.fromhex((files("gateway.demo") / "contracts/token.hex").read_text())
        code += encode(["string", "uint8"], ["USDT", 6])
        counterfeit = node.receipt(node.send({"data": code}))["contractAddress"]
        self._tokens = {**TOKENS, "counterfeit": counterfeit}

    async def _fill_purses(self):
        await self.rpc("evm_setAutomine", False)
        accounts = (await self.rpc("eth_accounts"))[2:]
        for holder in (*accounts, self._batcher):
            data = call_data("mint(address,uint256)", holder, PLENTY)
            for token in self._tokens.values():
                mint = {"from": DEPLOYER, "to": token, "data": data, **GAS}
                await self.rpc("eth_sendTransaction", mint)
        return [(account, 0) for account in accounts]

    async def reorg_the_gateway(self, depth):
        """False unless one of the gateway's transactions is just so deep, or a little deeper."""
        async with self.turns.writing():
            for reach in range(depth, min(depth + 3, self.height - self._floor + 1)):
                if self._gateways_transactions(self.witness.chain[-reach]):
                    await self._reorg(reach)
                    return True
        return False

    def _gateways_transactions(self, block):
        return [tx_hash for tx_hash in block.fees if tx_hash not in self.sent_at]

    async def spike_fees(self, gwei):
        """The base fee then falls by an eighth with each block."""
        async with self.turns.writing():
            await self.rpc("anvil_setNextBlockBaseFeePerGas", hex(gwei * 10**9))

    async def _announce(self, sending):
        pass

    async def _mine(self, sendings):
        calls = [(self._transaction(each),) for each in sendings]
        hashes = await self.rpc.each("eth_sendTransaction", calls)
        await self.rpc("evm_mine", int(time.time()))
        return hashes

    async def _roll_back(self, depth):
        """Anvil forgets the blocks' transactions. A real node keeps most in its mempool."""
        theirs = [
            (tx_hash,)
            for block in self.witness.chain[-depth:]
            for tx_hash in self._gateways_transactions(block)
        ]
        raws = await self.rpc.each("eth_getRawTransactionByHash", theirs)
        await self.rpc("anvil_rollback", depth)
        self._tally["reorged transactions of the gateway"] += len(raws)
        for raw in raws:
            if self._random.random() < 0.6:
                with suppress(RpcError):
                    await self.rpc("eth_sendRawTransaction", raw)

    def _purse_after(self, sending):
        account, nonce = sending.purse
        return account, nonce + 1

    def _transaction(self, sending):
        account, nonce = sending.purse
        fees = {**GAS, "maxPriorityFeePerGas": hex(10**6 * (sending.version + 1))}
        what = {"to": account} if sending.is_taken_back else self._call(sending)
        return {"from": account, "nonce": hex(nonce), **fees, **what}

    def _call(self, sending):
        address, asset = sending.address, sending.asset
        units = int(sending.amount.scaleb(18 if asset == "ETH" else 6))

        def through_batcher(function, value):
            data = call_data(f"{function}(address)", address)
            return {"to": self._batcher, "value": hex(value), "data": data}

        def transfer(amount):
            data = call_data("transfer(address,uint256)", address, amount)
            return {"to": self._tokens[asset], "data": data}

        match sending.route, asset:
            case "direct", "ETH":
                return {"to": address, "value": hex(units)}
            case "direct", _:
                return transfer(units)
            case "contract", "ETH":
                return through_batcher("forward", units)
            case "half undone", "ETH":
                return through_batcher("forward_half_and_undo_half", 2 * units)
            case "failing", "ETH":
                return through_batcher("forward_and_undo", units)
            case "failing", _:
                return transfer(2 * PLENTY)
            case "twice", "USDC":
                signature = "pay_tokens(address,address[],uint256)"
                data = call_data(signature, self._tokens[asset], [address, address], units)
                return {"to": self._batcher, "data": data}
        raise ValueError(f"{asset} has no route {sending.route}")
