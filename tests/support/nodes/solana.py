"""The demo's Solana in the test's own process, where it can be made to answer badly."""

from base64 import b64encode
from collections import Counter

from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.hash import Hash
from solders.keypair import Keypair
from solders.message import Message, MessageV0, MessageV1, TransactionConfig
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from gateway.demo.solana.chain import SolanaChain
from gateway.demo.solana.ledger import Ledger
from gateway.demo.solana.rpc import Rpc
from gateway.demo.solana.wallet import PAYER
from tests.support.outside.servers import LocalServer

PAYERS_METHODS = ("getLatestBlockhash", "sendTransaction", "dev_step")


def new_address():
    return str(Keypair().pubkey())


class SolanaNode(LocalServer):
    keeps_connections = True

    def __init__(self):
        self.rpc = Rpc(Ledger())
        self.calls = Counter()
        # By method. Each takes the true method and its parameters.
        self.instead = {}
        for name, method in self.rpc.methods.items():
            self.rpc.methods[name] = self._open_to_change(name, method)
        super().__init__(lambda request: (200, self.rpc.answer(request.json)))
        self.chain = SolanaChain(self.port)

    def _open_to_change(self, name, method):
        def answer(*params):
            if name not in PAYERS_METHODS:
                self.calls[name] += 1
            return self.instead[name](method, *params) if name in self.instead else method(*params)

        return answer

    def section(self, **changes):
        return self.chain.config_section(3, 0) | changes

    def send(self, steps, version="legacy", signers=(PAYER,)):
        """Version 0 finds all that it can in a lookup table."""
        payer, blockhash = signers[0].pubkey(), Hash.new_unique()
        if version == 0:
            entries = list(dict.fromkeys(each.pubkey for step in steps for each in step.accounts))
            table = AddressLookupTableAccount(Pubkey.new_unique(), entries)
            self.chain.rpc("dev_addLookupTable", str(table.key), list(map(str, entries)))
            message = MessageV0.try_compile(payer, steps, [table], blockhash)
        elif version == 1:
            limits = TransactionConfig(None, 200_000, 2**22)
            message = MessageV1.try_compile(payer, steps, blockhash, limits)
        else:
            message = Message.new_with_blockhash(steps, payer, blockhash)
        return self.rpc.answer(
            {"method": "sendTransaction", "params": [encoded(message, signers), {}]}
        )["result"]


def encoded(message, signers):
    return b64encode(bytes(VersionedTransaction(message, signers))).decode()
