"""One cheap call shows all balances, and only an account that has changed has its history listed.

The position is a cursor for each account. All else that is kept here only saves calls.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from gateway.chain.model import News, Reported
from gateway.chain.own_wallets import SharedWallet
from gateway.core import clock
from gateway.infra.net.outbound import HttpClient
from gateway.networks.json_rpc import RpcClient
from gateway.networks.node import NodeError, WrongNode
from gateway.networks.solana.addresses import CLOCK, TOKEN_PROGRAMS, token_account
from gateway.networks.solana.network import SolanaNetwork
from gateway.networks.solana.node import Account, read_accounts, require_cluster
from watchers.records import Records
from watchers.shared import SharedFeed
from watchers.solana.account import Followed
from watchers.solana.history import Cursor, Entry, History
from watchers.source import Makers

# No payment expires while a fall is unexplained, for this many times the wait for finality.
INDEX_PATIENCE = 7
TRANSACTIONS_PER_READ = 50
# The cluster's clock goes in whole seconds, and a slot takes a moment to be confirmed.
CLOCK_STEP = timedelta(seconds=2)
CLOCK_ERROR_SECONDS = 60
MINT_DECIMALS_AT = 44
UNIX_TIME_AT = slice(32, 40)


class SolanaFeed(SharedFeed):
    def __init__(self, network: SolanaNetwork, rpc: RpcClient, records: Records) -> None:
        super().__init__(network, records)
        self._network = network
        self._rpc = rpc
        self._history = History(rpc)
        self._token_programs: dict[str, str] = {}
        self._token_accounts: dict[str, list[str]] = {}
        self._followed: dict[str, Followed] = {}
        self._head = 0
        # By signature and slot, as a transaction may do something else in another slot.
        self._fetched: dict[tuple[str, int], Reported] = {}

    async def verify(self) -> None:
        network = self._network
        await require_cluster(self._rpc, network.genesis_hash, network.title)
        self._head, accounts = await read_accounts(self._rpc, [CLOCK, *network.tokens])
        for mint, token in network.tokens.items():
            account = accounts[mint]
            if account is None or account.owner not in TOKEN_PROGRAMS:
                raise WrongNode(f"it has no token at the mint of {token.symbol}")
            if account.data[0][MINT_DECIMALS_AT:][:2] != bytes([token.decimals, True]):
                raise WrongNode(
                    f"the mint of {token.symbol} does not have {token.decimals} decimals"
                )
            self._token_programs[mint] = account.owner
        # The address may lead to another node by now. A balance still has to be explained.
        for followed in self._followed.values():
            followed.listed, followed.balance_slot = None, min(followed.balance_slot, self._head)
        self._read_up_to(accounts[CLOCK], clock.now())

    async def missing_methods(self) -> Sequence[str]:
        """A node keeps no history unless it is told to."""
        call = self._network.genesis_hash, {"limit": 1}
        (found,) = await self._rpc.try_each(list[object], "getSignaturesForAddress", [call])
        return ["getSignaturesForAddress"] if isinstance(found, NodeError) else []

    async def look_up(self, tx_hash: str) -> Reported | None:
        if found := await self._history.transaction(tx_hash, "finalized"):
            return found.report("final", self._network.tokens)
        found = await self._history.transaction(tx_hash, "confirmed")
        return found.report("seen", self._network.tokens) if found else None

    async def final_until(self) -> datetime:
        seconds = await self._history.time_of(await self._history.final_slot())
        return datetime.fromtimestamp(seconds, UTC)

    async def read(self, position: str) -> News:
        began, stored = clock.now(), msgspec.json.decode(position or "{}", type=dict[str, Cursor])
        wallets = {
            address: wallet
            for wallet in await self.records.shared_wallets()
            for address in (wallet.address, *self._token_accounts_of(wallet.address))
        }
        cursors = {address: stored.get(address, Cursor()) for address in wallets}
        as_of = await self._look_at_balances(wallets, began)
        await self._update_listings(wallets, cursors)
        entries, last_slot = self._next_entries(cursors)
        transactions = await self._reports_of(entries)

        self.has_backlog = last_slot is not None
        patience = INDEX_PATIENCE * self._network.block_seconds
        is_held_up = any(each.holds_up_deadlines(patience) for each in self._followed.values())
        is_whole = not self.has_backlog and not is_held_up
        moved = {key: self._followed[key].moved(cursors[key], last_slot) for key in cursors}
        position = msgspec.json.encode(moved).decode() if moved else ""
        return News(transactions, position, as_of if is_whole else None)

    def _token_accounts_of(self, wallet: str) -> list[str]:
        if wallet not in self._token_accounts:
            programs = self._token_programs.items()
            self._token_accounts[wallet] = [token_account(wallet, *each) for each in programs]
        return self._token_accounts[wallet]

    def _read_up_to(self, cluster_clock: Account | None, now: datetime) -> datetime:
        if not (most := self._network.max_head_age):
            return now
        seconds = (
            int.from_bytes(cluster_clock.data[0][UNIX_TIME_AT], "little") if cluster_clock else 0
        )
        head_time = datetime.fromtimestamp(min(seconds, now.timestamp()), UTC)
        if now - head_time > most:
            raise NodeError(f"it is behind: its last slot is from {head_time:%Y-%m-%d %H:%M} UTC")
        return min(head_time + CLOCK_STEP, now)

    async def _look_at_balances(
        self, wallets: Mapping[str, SharedWallet], now: datetime
    ) -> datetime:
        slot, balances = await read_accounts(self._rpc, [CLOCK, *wallets])
        as_of, known = self._read_up_to(balances[CLOCK], now), self._followed
        self._followed = {key: known.get(key) or Followed(balances[key], slot) for key in wallets}
        # Whoever passes tokens on at once pays a fee for it.
        spenders = set()
        for address, account in self._followed.items():
            # Otherwise this is the answer of a node that is behind the last one.
            if slot >= account.balance_slot:
                if _lamports(balances[address]) < _lamports(account.balance):
                    spenders.add(address)
                account.note_balance(balances[address], slot)
        for address, wallet in wallets.items():
            self._followed[address].is_due |= wallet.address in spenders
        self._head = max(self._head, slot)
        return as_of

    async def _update_listings(
        self, wallets: Mapping[str, SharedWallet], cursors: Mapping[str, Cursor]
    ) -> None:
        # A deadline may hang on this reading.
        is_requested = not self.has_backlog and (await self.records.demand(1)).is_requested
        final_slot = None
        for address, account in self._followed.items():
            cursor = cursors[address]
            untold = account.untold(cursor)
            if self.has_backlog and cursor.told >= account.after.told and _next_stop(untold):
                continue
            is_due = is_requested or account.needs_listing(cursor)
            if not is_due and (waiting := [each.slot for each in untold if not each.is_final]):
                final_slot = final_slot or await self._history.final_slot()
                is_due = waiting[0] <= final_slot
            if is_due:
                start_time = wallets[address].since.timestamp() - CLOCK_ERROR_SECONDS
                listed = await self._history.since(address, cursor, start_time, self._head)
                account.note_listing(cursor, listed)

    def _next_entries(self, cursors: Mapping[str, Cursor]) -> tuple[list[Entry], int | None]:
        """Those that succeeded, oldest first, and their last slot if more are left to read."""
        untold = [e for key, each in self._followed.items() for e in each.untold(cursors[key])]
        # Of two lists that have the same transaction, the later word on it counts.
        untold.sort(key=lambda each: (each.is_final, each.slot))
        entries = sorted({e.signature: e for e in untold}.values(), key=lambda each: each.slot)
        listings = [each.listed for each in self._followed.values() if each.listed]
        stops = [_next_stop(entries), *(e.entries[-1].slot for e in listings if e.is_cut)]
        last_slot = min(filter(None, stops), default=None)
        return [e for e in entries if e.err is None and e.slot <= (last_slot or e.slot)], last_slot

    async def _reports_of(self, entries: Sequence[Entry]) -> list[Reported]:
        wanted = [each for each in entries if (each.signature, each.slot) not in self._fetched]
        for each, found in zip(wanted, await self._history.transactions(wanted), strict=True):
            if found is None:
                for account in self._followed.values():
                    account.is_due = True
                raise NodeError("it lists a transaction that it does not have")
            self._fetched[each.signature, each.slot] = found.report("seen", self._network.tokens)
        kept = {}
        for each in entries:
            report = self._fetched[key := (each.signature, each.slot)]
            kept[key] = replace(report, status="final") if each.is_final else report
        self._fetched = kept
        return list(kept.values())


def _next_stop(entries: Sequence[Entry]) -> int | None:
    """The slot at which a reading of these has to end, if it cannot take them all."""
    slots = [each.slot for each in entries if each.is_final and each.err is None]
    return slots[TRANSACTIONS_PER_READ - 1] if len(slots) > TRANSACTIONS_PER_READ else None


def _lamports(account: Account | None) -> int:
    return account.lamports if account else 0


def sources_of(network: SolanaNetwork, client: HttpClient) -> Makers:
    return {
        url: partial(SolanaFeed, network, RpcClient(client, url, tally=network.calls))
        for url in network.rpc_urls
    }
