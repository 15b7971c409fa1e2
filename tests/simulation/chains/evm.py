"""An anvil chain, and its payers' transactions."""

import time
from contextlib import contextmanager, suppress
from decimal import Decimal
from importlib.resources import files

from eth_abi import encode
from web3 import Web3

from gateway.demo.dev_chain import DEPLOYER, PAYER, TOKENS, call_data
from gateway.networks.evm import calls
from tests.simulation.chains.chain import PURSES, Chain
from tests.simulation.chains.inventions import word
from tests.simulation.chains.rpc import Rpc, RpcError
from tests.simulation.model.facts import USD_PRICES
from tests.simulation.model.witness import EvmWitness
from tests.support.nodes.anvil import running_chain
from tests.support.outside.agent import Agent

PLENTY = 10**15
GAS = {"gas": hex(200_000), "maxFeePerGas": hex(10**13)}
POOL_DOLLARS = int(USD_PRICES["ETH"])
AGENTS = 20
SWEEP_GAS = 1_000_000
# A node that is stuck on a branch is not so many blocks behind.
DEAD_FOR_BLOCKS = 50


@contextmanager
def running_anvil(name, chain_id):
    options = "--accounts", str(PURSES + 2), "--gas-limit", str(100_000_000)
    with running_chain(name, chain_id, *options) as node:
        node.open_pool(POOL_DOLLARS)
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
        self._dead_branch = []
        # The tokens keep their balances in the first mapping that has one for the payer.
        self._balances_slot = next(
            slot
            for slot in range(8)
            if int(node.rpc("eth_getStorageAt", TOKENS["USDC"], _place(slot, PAYER), "latest"), 16)
        )
        # What a stranger needs to know to sweep an address: its cold wallet and its salt.
        self.secrets = {}
        # Payers who hold tokens and no coin.
        self.agents = [Agent() for _ in range(AGENTS)]

    async def _fill_purses(self):
        await self.rpc("evm_setAutomine", False)
        accounts = (await self.rpc("eth_accounts"))[2:]
        for holder in (*accounts, self._batcher, *(each.address for each in self.agents)):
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

    def dead_branch(self):
        """The blocks that the last reorg took, if that was not long ago."""
        branch = self._dead_branch
        return branch if branch and self.height - branch[0].height < DEAD_FOR_BLOCKS else []

    def balances_in(self, branch):
        """By holder and token, of the deposit addresses that the blocks of a dead branch touch."""
        witness, balances = self.witness, {}
        for moved in (each for block in branch for each in block.transfers):
            for holder in {moved.sender, moved.recipient} & self.secrets.keys():
                amount = sum(
                    each.amount if each.recipient == holder else -each.amount
                    for each in (*witness.ever_sent_to(holder), *witness.ever_sent_by(holder))
                    if each.asset == moved.asset and witness.leads_to(each.block, branch[-1])
                    if not each.signed_at
                )
                balances[holder, self.token(moved.asset)] = units_of(moved.asset, amount)
        return balances

    def token(self, asset):
        return None if asset == "ETH" else self._tokens[asset].lower()

    def overrides(self, balances):
        """What makes an `eth_call` find these balances, which are by holder and token."""
        accounts = {}
        for (holder, token), units in balances.items():
            if token:
                storage = accounts.setdefault(token, {"stateDiff": {}})["stateDiff"]
                storage[_place(self._balances_slot, holder)] = word(units)
            else:
                accounts[holder] = {"balance": hex(units)}
        return accounts

    async def spike_fees(self, gwei):
        """The base fee then falls by an eighth with each block."""
        async with self.turns.writing():
            await self.rpc("anvil_setNextBlockBaseFeePerGas", hex(gwei * 10**9))

    async def _announce(self, sending):
        pass

    async def _mine(self, sendings):
        transactions = [(self._transaction(each),) for each in sendings]
        hashes = await self.rpc.each("eth_sendTransaction", transactions)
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
        self._dead_branch = self.witness.chain[-depth:]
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
        # The tip decides the order within a block.
        tip = 10**6 * (sending.version + 1) + {"sweep first": 1, "sweep": -1}.get(sending.route, 0)
        fees = {**GAS, "maxPriorityFeePerGas": hex(tip)}
        what = {"to": account} if sending.is_taken_back else self._call(sending)
        return {"from": account, "nonce": hex(nonce), **fees, **what}

    async def submit(self, transaction):
        """A stranger's call, for the next block. No reorg brings it back."""
        stranger = {"from": DEPLOYER, "to": transaction["to"], "data": transaction["data"]}
        async with self.turns.writing():
            fees = {**GAS, "maxPriorityFeePerGas": hex(10**12)}
            self.sent_at[await self.rpc("eth_sendTransaction", stranger | fees)] = time.time()

    def _call(self, sending):
        address, asset = sending.address, sending.asset
        units = units_of(asset, sending.amount)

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
            case "sweep" | "sweep first", _:
                cold_wallet, salt = self.secrets[address.lower()]
                everything = dict.fromkeys(TOKENS.values(), calls.WHOLE_BALANCE)
                sweep = calls.sweep(cold_wallet, [salt], everything, token_gas=150_000)
                return {**sweep.as_dict(), "gas": hex(SWEEP_GAS)}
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


def units_of(asset, amount):
    return int(Decimal(amount).scaleb(18 if asset == "ETH" else 6))


def _place(slot, holder):
    """Where Vyper keeps a mapping's entry."""
    return Web3.keccak(encode(["uint256", "address"], [slot, holder.lower()])).to_0x_hex()
