"""Slots, finality and history around LiteSVM, which has none of them.

Whatever a transaction does is LiteSVM's work. The state is the genesis and a list of transactions,
so taking one back, or starting again, is running that list once more.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from solders.account import Account
from solders.address_lookup_table_account import ID as LOOKUP_TABLE_PROGRAM
from solders.address_lookup_table_account import AddressLookupTable
from solders.litesvm import LiteSVM
from solders.message import MessageV0, MessageV1
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.token import ID as TOKEN_PROGRAM
from solders.token.associated import get_associated_token_address
from solders.token.state import Mint, TokenAccount, TokenAccountState
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata

from gateway.demo.solana.genesis import DECIMALS
from gateway.demo.solana.wallet import MERCHANT, PAYER, USDC
from gateway.networks.solana.addresses import encode

Json = dict[str, Any]

# So that a payment waits as it does on the demo's other networks.
STEPS_TO_FINALITY = 3
# A lookup table's type, that it is active, and that it has no authority.
_TABLE_HEADER = (1).to_bytes(4, "little") + b"\xff" * 8 + bytes(44)


class Sent(Struct):
    raw: bytes
    slot: int
    time: int


class Journal(Struct):
    slot: int = 1
    # The slots at which the last steps towards finality were taken. The first is final.
    steps: list[int] = field(default_factory=lambda: [1] * STEPS_TO_FINALITY)
    sent: list[Sent] = field(default_factory=list)
    lookup_tables: dict[str, list[str]] = field(default_factory=dict)


class Ledger:
    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        saved = file.read_bytes() if file and file.exists() else b"{}"
        self.journal = msgspec.json.decode(saved, type=Journal)
        self._run_all()

    @property
    def final_slot(self) -> int:
        return self.journal.steps[0]

    def send(self, raw: bytes) -> str:
        """Each gets a slot of its own, also if it fails."""
        signature = str(VersionedTransaction.from_bytes(raw).signatures[0])
        if signature not in self.transactions:
            self._run(sent := Sent(raw, self.journal.slot + 1, int(time.time())))
            self.journal.slot += 1
            self.journal.sent.append(sent)
            self._save()
        return signature

    def step(self, count: int) -> None:
        journal = self.journal
        for _ in range(count):
            journal.slot += 1
            journal.steps = [*journal.steps[1:], journal.slot]
        self._save()

    def drop(self, signature: str) -> bool:
        """As when its fork is given up. False if it is final."""
        slot = self.transactions.get(signature, {}).get("slot", 0)
        if slot <= self.final_slot:
            return False
        self.journal.sent = [each for each in self.journal.sent if each.slot != slot]
        self._run_all()
        self.step(1)
        return True

    def add_lookup_table(self, address: str, entries: Sequence[str]) -> None:
        self.journal.lookup_tables[address] = list(entries)
        data = _TABLE_HEADER + b"".join(bytes(Pubkey.from_string(each)) for each in entries)
        self._put(Pubkey.from_string(address), data, LOOKUP_TABLE_PROGRAM)

    def _save(self) -> None:
        if self._file:
            (draft := self._file.with_suffix(".new")).write_bytes(msgspec.json.encode(self.journal))
            draft.replace(self._file)

    def _run_all(self) -> None:
        self.svm = LiteSVM().with_blockhash_check(False).with_transaction_history(0)
        self.svm.warp_to_slot(1)
        # As `getTransaction` gives them, by signature and by each account that they name.
        self.transactions: dict[str, Json] = {}
        self.by_address = defaultdict[str, list[Json]](list)
        payer, supply = PAYER.pubkey(), 10 ** (9 + DECIMALS)
        for owner, sol in ((payer, 10**7), (MERCHANT.pubkey(), 1)):
            self.svm.set_account(owner, Account(sol * 10**9, b"", SYSTEM_PROGRAM))
        self._put(USDC, bytes(Mint(payer, supply, DECIMALS, True)), TOKEN_PROGRAM)
        holding = TokenAccount(USDC, payer, supply, None, TokenAccountState.Initialized, None, 0)
        self._put(get_associated_token_address(payer, USDC), bytes(holding), TOKEN_PROGRAM)
        for address, entries in self.journal.lookup_tables.items():
            self.add_lookup_table(address, entries)
        for each in self.journal.sent:
            self._run(each)

    def _put(self, address: Pubkey, data: bytes, owner: Pubkey) -> None:
        rent = self.svm.minimum_balance_for_rent_exemption(len(data))
        self.svm.set_account(address, Account(rent, data, owner))

    def _run(self, sent: Sent) -> None:
        transaction = VersionedTransaction.from_bytes(sent.raw)
        loaded = self._loaded_by(transaction)
        keys = [*transaction.message.account_keys, *loaded["writable"], *loaded["readonly"]]
        lamports, tokens = self._balances(keys)
        outcome, error = self.svm.send_transaction(transaction), None
        if isinstance(outcome, FailedTransactionMetadata):
            outcome, error = outcome.meta(), msgspec.json.decode(outcome.to_json())["err"]
        lamports_after, tokens_after = self._balances(keys)
        version = transaction.version()
        result = {
            "blockTime": sent.time,
            "meta": {
                "computeUnitsConsumed": outcome.compute_units_consumed(),
                "err": error,
                "fee": outcome.fee(),
                # As from a node that does not record them.
                "innerInstructions": None,
                "loadedAddresses": {kind: list(map(str, each)) for kind, each in loaded.items()},
                "logMessages": outcome.logs(),
                "postBalances": lamports_after,
                "postTokenBalances": tokens_after,
                "preBalances": lamports,
                "preTokenBalances": tokens,
                "rewards": [],
                "status": {"Err": error} if error else {"Ok": None},
            },
            "slot": sent.slot,
            "transaction": {
                "message": _message_of(transaction),
                "signatures": list(map(str, transaction.signatures)),
            },
            "version": version if isinstance(version, int) else "legacy",
        }
        self.transactions[str(transaction.signatures[0])] = result
        for key in keys:
            self.by_address[str(key)].append(result)

    def _loaded_by(self, transaction: VersionedTransaction) -> dict[str, list[Pubkey]]:
        loaded: dict[str, list[Pubkey]] = {"readonly": [], "writable": []}
        if isinstance(transaction.message, MessageV0):
            for lookup in transaction.message.address_table_lookups:
                table = self.svm.get_account(lookup.account_key)
                entries = AddressLookupTable.deserialize(table.data if table else b"").addresses
                loaded["writable"] += [entries[index] for index in lookup.writable_indexes]
                loaded["readonly"] += [entries[index] for index in lookup.readonly_indexes]
        return loaded

    def _balances(self, keys: Sequence[Pubkey]) -> tuple[list[int], list[Json]]:
        accounts, tokens = [self.svm.get_account(key) for key in keys], []
        for index, account in enumerate(accounts):
            if account and account.owner == TOKEN_PROGRAM and len(account.data) == 165:
                held = TokenAccount.from_bytes(account.data)
                mint = self.svm.get_account(held.mint)
                decimals = Mint.from_bytes(mint.data).decimals if mint else 0
                whole, part = divmod(held.amount, 10**decimals)
                text = f"{whole}.{part:0{decimals}}".rstrip("0").rstrip(".")
                amount = {"amount": str(held.amount), "decimals": decimals}
                tokens.append(
                    {
                        "accountIndex": index,
                        "mint": str(held.mint),
                        "owner": str(held.owner),
                        "programId": str(account.owner),
                        "uiTokenAmount": amount
                        | {"uiAmount": float(text) or None, "uiAmountString": text},
                    }
                )
        return [account.lamports if account else 0 for account in accounts], tokens


def _message_of(transaction: VersionedTransaction) -> Json:
    message = transaction.message
    shown: Json = {
        "accountKeys": list(map(str, message.account_keys)),
        "header": {
            "numReadonlySignedAccounts": message.header.num_readonly_signed_accounts,
            "numReadonlyUnsignedAccounts": message.header.num_readonly_unsigned_accounts,
            "numRequiredSignatures": message.header.num_required_signatures,
        },
        "instructions": [
            {
                "accounts": list(each.accounts),
                "data": encode(each.data),
                "programIdIndex": each.program_id_index,
                "stackHeight": 1,
            }
            for each in message.instructions
        ],
        "recentBlockhash": str(message.recent_blockhash),
    }
    if isinstance(message, MessageV0):
        shown["addressTableLookups"] = [
            {
                "accountKey": str(each.account_key),
                "readonlyIndexes": list(each.readonly_indexes),
                "writableIndexes": list(each.writable_indexes),
            }
            for each in message.address_table_lookups
        ]
    elif isinstance(message, MessageV1):
        shown["transactionConfig"] = msgspec.json.decode(message.config.to_json())
    return shown
