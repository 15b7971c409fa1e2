"""A regtest chain. Its payers' coins can be spent by anyone, so nothing has to be signed."""

import hashlib
import subprocess
import time
from contextlib import contextmanager

from bitcoin.core import COutPoint, CTransaction, CTxIn, CTxInWitness, CTxOut, CTxWitness, lx
from bitcoin.core.script import OP_TRUE, CScript, CScriptWitness
from embit import bech32

from gateway.demo.run import free_port
from tests.simulation.chains.chain import PURSES, Chain
from tests.simulation.chains.rpc import Rpc
from tests.simulation.model.witness import LitecoinWitness
from tests.support.nodes.regtest import Regtest
from tests.support.waiting import eventually

ANYONE = CScript([OP_TRUE])
PURSE_SCRIPT = CScript([0, hashlib.sha256(ANYONE).digest()])
REPLACEABLE = 0xFFFFFFFD
FEE = 20_000
COINBASE, COINBASE_MATURITY = 50 * 10**8, 100


@contextmanager
def running_litecoind(folder):
    node = Regtest(free_port())
    with subprocess.Popen([*node.command(folder), "-disablewallet"]) as process:
        try:
            eventually(node.is_up)
            yield node
        finally:
            process.kill()


class LitecoinChain(Chain):
    assets = ("LTC",)

    def __init__(self, node, http, random, tally):
        rpc = Rpc(http, node.url)
        super().__init__(node.name, rpc, LitecoinWitness(node.name, rpc), random, tally)

    async def _fill_purses(self):
        # Blocks that are mined in a rush would push the chain's clock into the future.
        await self.rpc("setmocktime", int(time.time()) - 600)
        count, owner = PURSES + COINBASE_MATURITY, f"raw({PURSE_SCRIPT.hex()})"
        hashes = await self.rpc("generatetodescriptor", count, owner)
        await self.rpc("setmocktime", 0)
        blocks = await self.rpc.each("getblock", [(each,) for each in hashes[:PURSES]])
        return [(lx(block["tx"][0]), COINBASE) for block in blocks]

    async def _announce(self, sending):
        await self.rpc("sendrawtransaction", _transaction(sending).serialize().hex(), 0)

    async def _mine(self, sendings):
        transactions = [_transaction(each) for each in sendings]
        # Without a mark of its own, an empty block could equal the one that it replaces.
        miner = f"raw(6a08{self._random.randbytes(8).hex()})"
        await self.rpc("generateblock", miner, [each.serialize().hex() for each in transactions])
        return [each.GetTxid()[::-1].hex() for each in transactions]

    async def _roll_back(self, depth):
        await self.rpc("invalidateblock", self.witness.chain[-depth].hash)

    def _purse_after(self, sending):
        transaction = _transaction(sending)
        return transaction.GetTxid(), transaction.vout[0].nValue


def _transaction(sending):
    """The change comes first."""
    txid, held = sending.purse
    version, program = bech32.decode("rltc", sending.address)
    output = CTxOut(int(sending.amount.scaleb(8)), CScript([version, bytes(program)]))
    paid = [] if sending.is_taken_back else [output] * (2 if sending.route == "twice" else 1)
    change = held - sum(each.nValue for each in paid) - FEE * (sending.version + 1)
    return CTransaction(
        [CTxIn(COutPoint(txid, 0), nSequence=REPLACEABLE)],
        [CTxOut(change, PURSE_SCRIPT), *paid],
        witness=CTxWitness([CTxInWitness(CScriptWitness([ANYONE]))]),
    )
