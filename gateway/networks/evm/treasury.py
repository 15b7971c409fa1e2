"""Prices, signs and looks up the gateway's own transactions. A serial is a nonce here."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from gateway.core import clock
from gateway.infra.net.outbound import HttpClient
from gateway.networks.authorization import Authorization, Flaw
from gateway.networks.converting import SwapTerms
from gateway.networks.evm import calls, converters, eip3009, gas
from gateway.networks.evm.calls import Call, Fees
from gateway.networks.evm.converting import EvmConverter, mean_price
from gateway.networks.evm.drafts import draft_of, fees_for, highest_price, parts_of
from gateway.networks.evm.fields import Hex
from gateway.networks.evm.gas import Cost
from gateway.networks.evm.network import EvmNetwork
from gateway.networks.evm.nodes import REVERTED, EvmNodes, Receipt, Transaction
from gateway.networks.evm.sweeping import EvmSweeping, transfer_gas
from gateway.networks.json_rpc import RpcClient, RpcFault
from gateway.networks.network import Asset
from gateway.networks.node import NodeError
from gateway.networks.treasury import (
    Deed,
    Draft,
    Opaque,
    Signed,
    Spending,
    Sweepable,
    SweepLimits,
    Transfer,
    WouldRevert,
)

GWEI = 10**9
USUAL_COST_LASTS = timedelta(hours=4)


class EvmTreasury(EvmNodes):
    sweep_limits = SweepLimits(
        calls.MAX_ADDRESSES, calls.MAX_TOKENS, gas.MAX_BATCH_GAS, gas.MAX_FEE_UNITS
    )

    def __init__(self, network: EvmNetwork, client: HttpClient) -> None:
        super().__init__(network, client)
        # With the time of the estimate.
        self._usual_costs: dict[Asset, tuple[datetime, Cost | None]] = {}

    async def count_sent(self, wallet: str, at: str | None) -> int:
        return await self.nonce(wallet, at)

    async def usual_fee_units(self, wallet: str, assets: Sequence[Asset]) -> int:
        fees, known, now = (await self.gas_price()).fees, self._usual_costs, clock.now()
        for asset in assets:
            if asset not in known or now - known[asset][0] > USUAL_COST_LASTS:
                try:
                    known[asset] = (
                        now,
                        await self.cost(wallet, calls.transfer_to_new_address(asset)),
                    )
                except (WouldRevert, RpcFault):
                    known[asset] = now, None
        costs = [known[asset][1] for asset in assets]
        return max((each.needed_units(fees) for each in costs if each), default=0)

    async def draft_payout(self, wallet: str, transfer: Transfer) -> Draft:
        network, asset = self.network, transfer.asset
        cost = await self.cost(wallet, calls.transfer(asset, transfer.recipient, transfer.units))
        # A payee's contract chooses its own cost. No setting can refuse what any payee costs.
        if cost.estimate > network.max_payout_gas:
            usual = await self.estimate_gas(wallet, calls.transfer_to_new_address(asset))
            if cost.estimate > (most := max(network.max_payout_gas, 2 * usual)):
                raise WouldRevert(f"It needs {cost.estimate:,} gas, and {most:,} are allowed.")
        return draft_of(cost.call, cost.limit, fees_for(network, cost, await self.gas_price()))

    async def draft_withdrawal(
        self, wallet: str, transfer: Transfer, is_less_fee: bool
    ) -> tuple[Draft, int, int]:
        units = transfer.units
        trial = calls.transfer(transfer.asset, transfer.recipient, 1 if is_less_fee else units)
        cost = await self.cost(wallet, trial)
        price = await self.gas_price()
        fees = fees_for(self.network, cost, price)
        if is_less_fee:
            cost, fees = _leaving_nothing(cost, fees, units)
            units = cost.call.value
        return draft_of(cost.call, cost.limit, fees), units, cost.fee_units(price.going)

    async def has_its_domain(self, symbol: str) -> bool:
        network, token = self.network, self.network.assets[symbol].key
        question = [(eip3009.separator_query(token), "latest")]
        (answer,) = await self._ask(lambda rpc: rpc.try_each(Hex, "eth_call", question))
        if isinstance(answer, RpcFault) and not REVERTED.search(str(answer)):
            raise answer
        return answer == eip3009.separator_of(network.signable[symbol], network.chain_id, token)

    async def flaw_of(self, signed: Authorization) -> Flaw | None:
        token = self.network.assets[signed.asset].key
        state = eip3009.state_query(token, signed.payer, signed.nonce)
        transfer = eip3009.transfer(token, signed).as_dict()
        questions = [
            (state, "pending"),
            (state, "latest"),
            (eip3009.balance_query(token, signed.payer), "latest"),
            (transfer, "pending"),
            (transfer, "latest"),
        ]

        async def run(rpc: RpcClient) -> Flaw | None:
            *states, held, next_outcome, outcome = await rpc.try_each(Hex, "eth_call", questions)
            # Not every node has a pending block.
            if any(isinstance(each, str) and each.strip("0x") for each in states):
                return "already_used"
            if not isinstance(outcome, RpcFault):
                return None
            if not REVERTED.search(str(outcome)):
                raise outcome
            if isinstance(held, str) and int(held[2:] or "0", 16) < signed.units:
                return "insufficient_funds"
            # It may have become valid only since the last block.
            if not isinstance(next_outcome, RpcFault):
                return None
            refusal = next_outcome if REVERTED.search(str(next_outcome)) else outcome
            return "not_yet_valid" if eip3009.TOO_EARLY in str(refusal) else "invalid_signature"

        return await self._ask(run)

    async def draft_authorization(
        self, wallet: str, signed: Authorization, deposit_address: str
    ) -> Draft:
        network, token = self.network, str(self.network.assets[signed.asset].contract)
        cost = await self.cost(wallet, eip3009.transfer(token, signed, deposit_address))
        return draft_of(cost.call, cost.limit, fees_for(network, cost, await self.gas_price()))

    async def outbid(
        self, wallet: str, last: Draft, at_most: tuple[Opaque, int] | None, is_cancellation: bool
    ) -> Draft | None:
        call, limit, offered = parts_of(last)
        highest = highest_price(self.network, limit or 1)
        if at_most:
            first, times = at_most
            highest = min(msgspec.convert(first, Fees).most * times, highest)
        else:
            # It has to outbid one that may be at the highest price already.
            highest = max(highest, offered.least_raised)
        if (fees := offered.raised((await self.gas_price()).fees, highest)) is None:
            return None
        if is_cancellation:
            cost = await self.cost(wallet, Call(wallet))
            call, limit, rollup_units = cost.call, cost.limit, cost.rollup_units
        else:
            rollup_units = await self.rollup_units(call, limit)
        return draft_of(call, limit, replace(fees, rollup_units=rollup_units * gas.ROLLUP_FEE_ROOM))

    async def sweeping(self, wallet: str, cold_wallet: str) -> EvmSweeping:
        return EvmSweeping(self, wallet, cold_wallet, await self.gas_price())

    def converter(self, terms: SwapTerms) -> EvmConverter:
        return EvmConverter(self, terms)

    async def mean_price(self, pool: str, asset: Asset, stablecoin: Asset) -> Decimal:
        return await mean_price(self, pool, asset, stablecoin)

    async def was_starved(self, sweep: Opaque, left: Sweepable) -> bool:
        """A token can need more for one address than for another, or than a block before."""
        needed = await transfer_gas(self, left, left.derivation["cold_wallet"])
        return bool(needed and needed > calls.token_gas_of(msgspec.convert(sweep, Call)))

    def needed_units(self, call: Opaque, fees: Sequence[Opaque]) -> int:
        offers = msgspec.convert(fees, list[Fees])
        most, rollup_units = max(e.most for e in offers), max(e.rollup_units for e in offers)
        return int(call["value"] + call["gas"] * most + rollup_units)

    async def get_ready_to_sign(self) -> None:
        await asyncio.to_thread(calls.load_libraries)

    def sign(self, key: bytes, serial: int, draft: Draft) -> tuple[Signed, Spending]:
        network, (call, limit, fees) = self.network, parts_of(draft)
        signed = calls.sign(key, network.chain_id, serial, call, limit, fees)
        return signed, spending_of(network, calls.address_of_key(key), serial, call, limit, fees)

    def moved(
        self, receipt: Receipt, wallet: str, call: Opaque, recipient: str | None
    ) -> tuple[int, int]:
        """Tokens return true, false or nothing, so a payout is judged by their logs."""
        token, value = call["to"], call["value"]
        if value:
            return value, value
        return receipt.token_units(token, wallet), receipt.token_units(token, wallet, recipient)

    async def deed_of(self, tx_hash: str, wallet: str, call: Opaque) -> Deed:
        if (shown := await self.transaction(tx_hash)) is None:
            raise NodeError("it has a receipt for a transaction that it cannot show")
        return _deed(shown, wallet, call)

    async def find_by_serial(
        self,
        wallet: str,
        serial: int,
        call: Opaque,
        height: int,
        heartbeat: Callable[[], Awaitable[None]],
    ) -> tuple[str, Deed] | None:
        """Strides back and then bisects, as far as the node has kept the state."""
        low, high, stride = max(height - self.network.keep_blocks, 0), height, 1
        while high - low > 1:
            await heartbeat()
            height = max(high - stride, (low + high) // 2)
            try:
                is_used = await self.nonce_at(wallet, height) > serial
            except RpcFault:
                return None
            low, high, stride = (low, height, 2 * stride) if is_used else (height, high, stride)
        (header,) = await self.headers([high])
        found = await self.transaction_in(header.hash, wallet, serial)
        return (found.hash, _deed(found, wallet, call)) if found else None

    async def find_transfer(
        self, tx_hash: str, transfer: Transfer, wallets: Sequence[str]
    ) -> tuple[str, int, Draft] | None:
        call = calls.transfer(transfer.asset, transfer.recipient, transfer.units)
        if (found := await self.transaction(tx_hash)) and found.makes(call):
            limit = min(int(found.gas, 16), gas.MAX_TRANSACTION_GAS)
            for wallet in wallets:
                if (nonce := found.nonce_of(wallet)) is not None:
                    return wallet, nonce, draft_of(call, limit, Fees(GWEI, GWEI))
        return None


def spending_of(
    network: EvmNetwork, wallet: str, nonce: int, call: Call, limit: int, fees: Fees
) -> Spending:
    signable = [network.assets[symbol].key for symbol in network.signable]
    return Spending(
        slot=f"{network.chain_id} {wallet} {nonce}",
        digest=hashlib.sha256(msgspec.json.encode(call)).hexdigest(),
        most_fee_units=limit * fees.most + max(fees.rollup_units, 0),
        only_pays_fee=calls.only_uses_gas(call)
        or converters.only_uses_gas(call)
        or eip3009.is_transfer(call, signable),
        transfer=calls.read_transfer(call, network.coin, network.tokens),
    )


def _deed(shown: Transaction, wallet: str, call: Opaque) -> Deed:
    if shown.makes(msgspec.convert(call, Call)):
        return "the call"
    return "nothing" if shown.makes(Call(wallet)) else "something else"


def _leaving_nothing(cost: Cost, fees: Fees, held: int) -> tuple[Cost, Fees]:
    """What is set aside for a fee and not used stays behind, too little ever to be moved."""
    if cost.estimate == gas.PLAIN_TRANSFER_GAS:
        cost = replace(cost, has_margin=False)
        fees = fees if fees.tip is None else replace(fees, tip=fees.most)
    fee_units = cost.needed_units(fees) - cost.call.value
    return replace(cost, call=replace(cost.call, value=held - fee_units)), fees
