import os
import shutil
import subprocess
from contextlib import contextmanager

from embit.bip32 import HDKey
from embit.networks import NETWORKS

from gateway.demo.litecoin_chain import LitecoinChain
from gateway.demo.run import free_port
from tests.support.waiting import eventually

PROGRAMS = ["litecoind", *(["bitcoind"] if shutil.which("bitcoind") else [])]


def new_key():
    master = HDKey.from_seed(os.urandom(32), version=NETWORKS["test"]["xprv"])
    return master.derive("m/84h/1h/0h").to_public().to_string()


def new_wallet():
    return f"wpkh({new_key()}/<0;1>/*)"


class Regtest(LitecoinChain, frozen=True):
    def mine_without_mempool(self, blocks=1):
        for _ in range(blocks):
            self.rpc("generateblock", self.rpc("getnewaddress"), [])

    def block_of(self, tx_hash):
        return self.rpc("gettransaction", tx_hash)["blockhash"]


@contextmanager
def running_node(chain, command):
    # The node does not stop until idle connections to it have timed out.
    with subprocess.Popen([*command, "-rpcservertimeout=1"]) as process:
        try:
            eventually(chain.is_up)
            yield process
        finally:
            process.terminate()


@contextmanager
def running_regtest(folder, program="litecoind", *options, mweb=False):
    chain = Regtest(free_port(), program)
    command = [each for each in chain.command(folder) if not (mweb and "mweb" in each[:15])]
    with running_node(chain, [*command, *options]) as process:
        chain.prepare()
        yield chain
        # Nothing reads its files again, and an orderly stop takes a second or two.
        process.kill()
