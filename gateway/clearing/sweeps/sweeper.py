"""Plans and signs the sweeps of one network. Each is then followed as any sending is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from gateway.chain.model import Tip
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import (
    MAX_FEE_UNITS,
    Draft,
    ShortOfGas,
    Signing,
    get_ready_to_sign,
)
from gateway.clearing.settlements.books import wake_settlements
from gateway.clearing.settlements.facts import Holding, lock_money
from gateway.clearing.sweeps.plan import Batch, Candidate, Delay, Terms, plan_batch
from gateway.core import clock
from gateway.core.money import from_base_units
from gateway.infra import alerts
from gateway.infra.database import LostRace, Unit, as_json
from gateway.networks.evm import calls
from gateway.networks.evm.addresses import FACTORY
from gateway.networks.evm.nodes import EvmNodes, GasPrice, WouldRevert
from gateway.networks.node import NodeError
from gateway.rates.book import latest_prices
from gateway.stores.stores import Wallet, load_store

# The most valuable ones. Anyone can leave dust at every address that they know.
HOLDINGS_AT_ONCE = 1000
# A sweep's gas limit is about this, and half as much again as it uses.
RESERVED_GAS = 450_000

_BUSY = Delay("in_progress", "An earlier transaction of the gas wallet waits for a block.")


class _Waiting(Struct):
    store_id: str
    wallet_id: str


class _Held(Holding, kw_only=True):
    address: str
    salt: str


class Sweeper:
    def __init__(self, signing: Signing, nodes: EvmNodes) -> None:
        self._signing = signing
        self._database = signing.database
        self._nodes = nodes
        self._network = nodes.network

    async def sweep(self, only_new: bool) -> None:
        async with self._database.unit() as unit:
            wallets = await unit.rows(
                _Waiting,
                f"""
                SELECT DISTINCT store_id, wallet_id FROM holding
                WHERE network = %(network)s AND {"is_new" if only_new else "sweep_id IS NULL"}
                """,
                network=self._network.name,
            )
        for waiting in wallets:
            await self._look_at(waiting)

    async def _look_at(self, waiting: _Waiting) -> None:
        async with self._database.unit() as unit:
            signer = await signers.signer_of(unit, waiting.store_id, "gas")
            wallet = (await load_store(unit, waiting.store_id)).wallet(waiting.wallet_id)
            if signer is None:
                return
            await self._set_new(unit, wallet, False)
        try:
            delay = await self._sweep_wallet(signer, wallet)
        except ShortOfGas as shortage:
            delay = Delay("no_gas", str(shortage))
        except WouldRevert as error:
            delay = Delay("would_revert", f"The sweep would fail: {error}")
        except NodeError as error:
            delay = Delay("no_node", f"No node gives a usable answer: {error}")
        except LostRace:
            delay = _BUSY
        async with self._database.unit() as unit:
            await self._record(unit, signer, wallet, delay, clock.now())

    async def _sweep_wallet(self, signer: Signer, wallet: Wallet) -> Delay | None:
        network, nodes = self._network, self._nodes
        if not wallet.can_receive_on(network.name) or signer.livemode != network.livemode:
            return Delay(
                "wallet_unusable", f"The cold wallet is not confirmed for {network.title}."
            )
        async with self._database.unit() as unit:
            prices = {k: v.usd for k, v in (await latest_prices(unit, network.assets)).items()}
            held = await self._holdings(unit, wallet, prices)
        if network.coin.symbol not in prices:
            return Delay("no_rate", f"There is no price for {network.coin.symbol}.")
        if not held:
            return None
        # With a fee of nothing first, so that money below the threshold costs no call to a node.
        if isinstance(plan := plan_batch(_candidates(held, prices), self._terms(prices, 0)), Delay):
            return plan
        tip, price = await self._signing.current_tip(nodes), await nodes.gas_price()
        terms = self._terms(prices, price.going)
        if isinstance(plan := plan_batch(_candidates(held, prices), terms), Delay):
            return plan
        if await self._is_busy(signer, tip):
            return _BUSY
        held = await self._still_there(held, tip)
        (coin_units,) = await nodes.balances(network.coin, [signer.address], tip.hash)
        limit = min(coin_units, MAX_FEE_UNITS) // max(price.fees.most, 1)
        terms.max_gas = (limit - RESERVED_GAS) * 2 // 3
        while held and isinstance(plan := plan_batch(_candidates(held, prices), terms), Batch):
            if not await nodes.has_code(FACTORY, tip.hash):
                await self._send(signer, calls.deployment(), price, tip, [])
                return _BUSY
            chosen = {(each.payment_id, asset) for each in plan.candidates for asset in each.usd}
            batch = [each for each in held if (each.payment_id, each.asset) in chosen]
            await self._send(signer, self._call(wallet, plan, batch), price, tip, batch)
            held = [each for each in held if (each.payment_id, each.asset) not in chosen]
        return plan if held and isinstance(plan, Delay) else None

    def _terms(self, prices: Mapping[str, Decimal], gas_price: int) -> Terms:
        network, coin = self._network, self._network.coin
        usd_per_gas = from_base_units(gas_price, coin.decimals) * prices[coin.symbol]
        return Terms(coin.symbol, usd_per_gas, network.sweep_threshold_usd, network.sweep_fee_cap)

    async def _holdings(
        self, unit: Unit, wallet: Wallet, prices: Mapping[str, Decimal]
    ) -> list[_Held]:
        return await unit.rows(
            _Held,
            """
            SELECT best.*, address, derivation ->> 'salt' AS salt
            FROM (
                SELECT holding.* FROM holding
                JOIN json_each_text(%(prices)s) AS price ON price.key = asset
                WHERE network = %(network)s AND wallet_id = %(wallet_id)s
                  AND sweep_id IS NULL AND NOT is_stuck
                ORDER BY amount * price.value::numeric DESC
                LIMIT %(count)s
            ) AS best
            JOIN deposit_address USING (payment_id)
            WHERE scope = %(scope)s
            """,
            prices=as_json(prices),
            network=self._network.name,
            scope=self._network.scope,
            wallet_id=wallet.id,
            count=HOLDINGS_AT_ONCE,
        )

    async def _is_busy(self, signer: Signer, tip: Tip) -> bool:
        """After a reorg, a waiting sweep may be about to move the very same money."""
        mined = await self._nodes.nonce(signer.address, tip.hash)
        async with self._database.unit() as unit:
            state = await signers.lock_state(unit, signer.id, tip.network)
            return await signers.first_free_nonce(unit, state, mined) > mined

    async def _still_there(self, held: Sequence[_Held], tip: Tip) -> list[_Held]:
        """Anyone may sweep, and the books learn of it only when that has confirmed."""
        there = []
        for symbol in {each.asset for each in held}:
            asset, some = self._network.assets[symbol], [h for h in held if h.asset == symbol]
            found = await self._nodes.balances(asset, [each.address for each in some], tip.hash)
            for each, units in zip(some, found, strict=True):
                each.amount = min(each.amount, from_base_units(units, asset.decimals))
                there += [each] if units else []
        return there

    def _call(self, wallet: Wallet, plan: Batch, batch: Sequence[_Held]) -> calls.Call:
        salts = [bytes.fromhex(salt[2:]) for salt in sorted({each.salt for each in batch})]
        contracts = [self._network.assets[name].key for name in plan.tokens]
        return calls.sweep(wallet.destination, salts, dict.fromkeys(contracts, calls.WHOLE_BALANCE))

    async def _send(
        self, signer: Signer, call: calls.Call, price: GasPrice, tip: Tip, batch: Sequence[_Held]
    ) -> None:
        draft = await self._signing.draft(self._nodes, signer, call, price, tip)
        await get_ready_to_sign()
        async with self._database.unit() as unit:
            await self._sign(unit, draft, batch)

    async def _sign(self, unit: Unit, draft: Draft, batch: Sequence[_Held]) -> None:
        signer, network = draft.signer, self._network.name
        payment_ids = {each.payment_id for each in batch}
        await lock_money(unit, payment_ids)
        state = await signers.lock_state(unit, signer.id, network)
        nonce = await signers.first_free_nonce(unit, state, draft.nonce)
        sending = Sending(
            id=sendings.id_for(f"{signer.id}:{network}:{nonce}"),
            store_id=signer.store_id,
            network=network,
            purpose="sweep" if batch else "deployment",
            created_at=clock.now(),
        )
        taken = await unit.execute(
            """
            WITH batch AS MATERIALIZED (
                SELECT payment_id, network, asset
                FROM json_populate_recordset(NULL::holding, %(batch)s)
            )
            UPDATE holding SET sweep_id = %(id)s, is_requested = false
            WHERE payment_id = ANY(ARRAY(SELECT payment_id FROM batch))
              AND (payment_id, network, asset) IN (TABLE batch)
              AND sweep_id IS NULL AND NOT is_stuck
            """,
            id=sending.id,
            batch=as_json(batch),
        )
        if taken < len(batch) or (not batch and nonce > draft.nonce):
            raise LostRace("another worker is sweeping")
        await self._signing.sign(unit, state, draft, sending)
        await wake_settlements(unit, payment_ids)

    async def _set_new(self, unit: Unit, wallet: Wallet, is_new: bool) -> None:
        await unit.execute(
            """
            UPDATE holding SET is_new = %(is_new)s
            WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM holding
                WHERE network = %(network)s AND wallet_id = %(id)s AND is_new <> %(is_new)s
                  AND (is_new OR sweep_id IS NULL)
                LIMIT CASE WHEN %(is_new)s THEN 1 END
                FOR UPDATE SKIP LOCKED
            ))
            """,
            is_new=is_new,
            network=self._network.name,
            id=wallet.id,
        )

    async def _record(
        self, unit: Unit, signer: Signer, wallet: Wallet, delay: Delay | None, now: datetime
    ) -> None:
        name, where = self._network.name, {"id": wallet.id, "network": self._network.name}
        condition = f"gas_low:{signer.id}:{name}"
        if delay is None:
            sql = "DELETE FROM sweep_delay WHERE wallet_id = %(id)s AND network = %(network)s"
            await unit.execute(sql, **where)
        else:
            await unit.execute(
                """
                INSERT INTO sweep_delay VALUES (%(id)s, %(network)s, %(code)s, %(detail)s)
                ON CONFLICT (wallet_id, network)
                DO UPDATE SET code = excluded.code, detail = excluded.detail
                """,
                code=delay.code,
                detail=delay.detail,
                **where,
            )
        if delay is _BUSY:
            # That passes with the next block, so it is worth another look soon.
            await self._set_new(unit, wallet, True)
        if delay and delay.code == "no_gas":
            message, store_id = f"Money is left unswept. {delay.detail}", signer.store_id
            await alerts.raise_once(
                unit, condition, store_id, signer.livemode, "gas_low", message, now, network=name
            )
        elif delay is None or delay is _BUSY:
            await alerts.clear(unit, condition)


def _candidates(held: Sequence[_Held], prices: Mapping[str, Decimal]) -> list[Candidate]:
    by_address: defaultdict[str, list[_Held]] = defaultdict(list)
    for each in held:
        by_address[each.payment_id].append(each)
    return [
        Candidate(
            payment_id,
            {each.asset: each.amount * prices[each.asset] for each in some},
            any(each.is_requested for each in some),
        )
        for payment_id, some in by_address.items()
    ]
