"""The demo's Solana, on which LiteSVM runs each transaction."""

import json
import time
from collections import defaultdict
from copy import copy
from types import SimpleNamespace

from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import create_account
from solders.sysvar import CLOCK
from solders.token import ID as TOKEN_PROGRAM
from solders.token.associated import get_associated_token_address
from solders.transaction import Transaction

from gateway.demo.solana import chain as dev
from gateway.demo.solana.genesis import DECIMALS
from gateway.demo.solana.ledger import Ledger
from gateway.demo.solana.rpc import Rpc
from gateway.demo.solana.wallet import MERCHANT, PAYER, USDC, paying
from tests.simulation.chains.feed import SHARED_SETTINGS, FeedNode, SharedChain

COUNTERFEIT = Keypair.from_seed(bytes(32))
WATCHED = (CLOCK, USDC, MERCHANT.pubkey(), get_associated_token_address(MERCHANT.pubkey(), USDC))
MORE_THAN_ANYONE_HAS = 2**63
_MINT_BYTES, _INITIALIZE_MINT, _MINT_TO = 82, 20, 7


class SolanaChain(SharedChain):
    name, wallet, assets = dev.SolanaChain.name, dev.SolanaChain.wallet, ("SOL", "USDC")

    def __init__(self, random, tally):
        super().__init__(random, tally)
        self.ledger = Ledger()
        self.nodes = [SolanaServer(self, random, tally) for _ in range(2)]
        self.ledger.send(bytes(_signed(_minting_counterfeits(), PAYER, COUNTERFEIT)))
        self._step()

    def section(self, urls, seed):
        return dev.SolanaChain(0).config_section(1, 1) | SHARED_SETTINGS | {"rpc_url": urls}

    def new_address(self, random):
        return str(Keypair.from_seed(random.randbytes(32)).pubkey())

    def _sign(self, transaction):
        signer = MERCHANT if transaction.route == "from the merchant" else PAYER
        mint = {"SOL": None, "USDC": USDC}[transaction.asset]
        if transaction.route == "counterfeit":
            mint = COUNTERFEIT.pubkey()
        to = Pubkey.from_string(transaction.address)
        units = int(transaction.amount.scaleb(DECIMALS if mint else 9))
        references = [Pubkey.from_string(transaction.reference)] if transaction.reference else []
        steps = paying(signer.pubkey(), to, mint, units, references)
        if transaction.route == "failing":
            steps += paying(signer.pubkey(), to, None, MORE_THAN_ANYONE_HAS, [])
        signed = _signed(steps, signer)
        return str(signed.signatures[0]), bytes(signed)

    def _add(self, transactions):
        for each in transactions:
            error = self.ledger.transactions[self.ledger.send(each.signed)]["meta"]["err"]
            assert bool(error) == (each.route == "failing"), (each, error)
        self.ledger.journal.slot += 1
        return self.ledger.journal.slot

    def _drop(self, transaction):
        steps = self.ledger.journal.steps
        assert self.ledger.drop(transaction.tx_hash)
        self.ledger.journal.steps = steps

    def _finalize(self, height):
        self.ledger.journal.steps = [height]


class SolanaServer(FeedNode):
    def __init__(self, chain, random, tally):
        super().__init__(chain, random, tally)
        self._present = Rpc(chain.ledger)

    def misbehave(self, fault):
        super().misbehave(fault)
        self._past = Rpc(_as_it_stands(self.chain.ledger))

    async def _answer(self, request, body):
        rpc = self._past if self._is_stale() else self._present
        return 200, json.dumps(rpc.answer(json.loads(body)))


def _as_it_stands(ledger):
    """LiteSVM cannot be copied, so only the accounts that the gateway reads are kept."""
    svm, past = ledger.svm, copy(ledger)
    clock = svm.get_clock()
    clock.unix_timestamp = int(time.time())
    svm.set_clock(clock)
    accounts = {each: svm.get_account(each) for each in WATCHED}
    past.svm = SimpleNamespace(get_account=accounts.get, get_clock=svm.get_clock, set_clock=id)
    past.journal, past.transactions = copy(ledger.journal), dict(ledger.transactions)
    past.by_address = defaultdict(list, {str(e): [*ledger.by_address[str(e)]] for e in WATCHED})
    return past


def _signed(steps, *signers):
    return Transaction.new_signed_with_payer(steps, signers[0].pubkey(), signers, Hash.new_unique())


def _minting_counterfeits():
    payer, mint = PAYER.pubkey(), COUNTERFEIT.pubkey()
    account = {"lamports": 10**9, "space": _MINT_BYTES, "owner": TOKEN_PROGRAM}
    writes = [
        AccountMeta(e, False, True) for e in (mint, get_associated_token_address(payer, mint))
    ]
    opening_a_holding, _ = paying(payer, payer, mint, 0, [])
    return [
        create_account({"from_pubkey": payer, "to_pubkey": mint, **account}),
        Instruction(
            TOKEN_PROGRAM, bytes([_INITIALIZE_MINT, DECIMALS, *bytes(payer), 0]), writes[:1]
        ),
        opening_a_holding,
        Instruction(
            TOKEN_PROGRAM,
            bytes([_MINT_TO]) + (10**15).to_bytes(8, "little"),
            [*writes, AccountMeta(payer, True, False)],
        ),
    ]
