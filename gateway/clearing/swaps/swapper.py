"""Looks at each conversion of a network when it is due, and notes what it then waits for."""

from datetime import datetime, timedelta

from gateway.clearing.sending import signers
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import LONGEST_PAUSE
from gateway.clearing.settlements.books import wake_settlements
from gateway.clearing.settlements.lots import STUCK
from gateway.clearing.swaps.look import Look, Means
from gateway.clearing.swaps.model import HERE, Conversion
from gateway.clearing.sweeps import delays
from gateway.clearing.sweeps.delays import BUSY
from gateway.clearing.sweeps.plan import Delay
from gateway.core import clock
from gateway.infra.db.unit import Unit
from gateway.stores.stores import Store, load_store

# Whether the network `%(name)s` has any.
DUE = """
    EXISTS (SELECT FROM lot WHERE network = %(name)s AND is_new)
    OR EXISTS (SELECT FROM conversion WHERE network = %(name)s AND due_at <= now())
"""
_UNCHANGED = f"{HERE} AND due_at = %(was_due)s"
# The merchant bears the price meanwhile. What seldom passes soon is asked about less often.
_LONGEST_PAUSE = timedelta(minutes=2)
_SLOW = ("fee_too_high", "no_gas", STUCK)


class Swapper:
    def __init__(self, means: Means) -> None:
        self._means = means
        self._database = means.signing.database
        self._network = means.treasury.network

    async def look(self, is_funded: bool) -> None:
        async with self._database.unit() as unit:
            await self._take_up_new_lots(unit)
            due = await unit.rows(
                Conversion,
                """
                SELECT {fields} FROM conversion
                WHERE network = %(network)s
                  AND (due_at <= greatest(now(), %(now)s) OR %(is_funded)s AND code = 'no_gas')
                ORDER BY due_at
                """,
                network=self._network.name,
                now=clock.now(),
                is_funded=is_funded,
            )
        for conversion in due:
            async with self._database.unit() as unit:
                store = await load_store(unit, conversion.store_id)
                signer = await signers.signer_of(unit, store.id, "gas")
            try:
                delay = await self._look_at(store, signer, conversion)
            except delays.HINDRANCES as error:
                delay = delays.delay_for(error)
            async with self._database.unit() as unit:
                await self._record(unit, conversion, delay, clock.now())
                if signer:
                    about, left = ":".join(conversion.place.values()), "in the converter"
                    await delays.alert(unit, signer, self._network.name, about, left, delay)

    async def _take_up_new_lots(self, unit: Unit) -> None:
        await unit.execute(
            """
            WITH taken AS (
                UPDATE lot SET is_new = false
                WHERE ctid = ANY(ARRAY(
                    SELECT ctid FROM lot WHERE network = %(network)s AND is_new
                    FOR UPDATE SKIP LOCKED
                ))
                RETURNING wallet_id, network, asset, store_id
            )
            INSERT INTO conversion (wallet_id, network, asset, store_id, due_at, since)
            SELECT DISTINCT *, now(), now() FROM taken
            ORDER BY wallet_id, asset
            ON CONFLICT (wallet_id, network, asset) DO UPDATE SET due_at = now(), since = now()
            """,
            network=self._network.name,
        )

    async def _look_at(
        self, store: Store, signer: Signer | None, conversion: Conversion
    ) -> Delay | None:
        means, network = self._means, self._network
        if signer is None or conversion.asset not in network.assets:
            return Delay("not_configured", "Its asset is no longer in the config.")
        if not store.wallet(conversion.wallet_id).can_receive_on(network.name):
            return delays.unusable_on(network)
        tip = await means.signing.current_tip(means.treasury)
        return await Look(means, store, signer, conversion, tip).run()

    async def _record(
        self, unit: Unit, conversion: Conversion, delay: Delay | None, now: datetime
    ) -> None:
        """Whoever has made it due again meanwhile has the last word."""
        place = conversion.place
        if delay is None:
            await unit.execute(
                f"DELETE FROM conversion WHERE {_UNCHANGED}", **place, was_due=conversion.due_at
            )
            return
        since = conversion.since if delay.code == conversion.code else now
        longest = LONGEST_PAUSE if delay.code in _SLOW else _LONGEST_PAUSE
        # The next round comes before the next sweep, which would keep the gas wallet busy.
        shortest = timedelta(seconds=0 if delay is BUSY else self._network.block_seconds)
        await unit.execute(
            f"""
            UPDATE conversion
            SET code = %(code)s, detail = %(detail)s, since = %(since)s, due_at = %(due_at)s,
                refusal = coalesce(%(refusal)s, refusal)
            WHERE {_UNCHANGED}
            """,
            **place,
            was_due=conversion.due_at,
            code=delay.code,
            detail=delay.detail,
            since=since,
            due_at=now + min(max((now - since) / 4, shortest), longest),
            refusal=conversion.refusal,
        )
        if delay.code != conversion.code and delay is not BUSY:
            sql = f"SELECT payment_id FROM lot WHERE {HERE} AND is_open"
            await wake_settlements(unit, await unit.column(str, sql, **place))
