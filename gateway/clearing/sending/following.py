"""Follows a signed transaction. What a node says to a broadcast settles nothing: the chain does."""

from dataclasses import dataclass
from datetime import timedelta

from gateway.chain.changes import has_reorg_mark
from gateway.chain.model import Tip
from gateway.chain.poll_requests import request_poll
from gateway.chain.tips import first_kept_height, hold_block, load_tip
from gateway.clearing.sending import sendings, signers
from gateway.clearing.sending.blocks import our_block
from gateway.clearing.sending.ceiling import Withheld
from gateway.clearing.sending.sendings import Confirmation, Sending
from gateway.clearing.sending.signers import Signer
from gateway.clearing.sending.signing import (
    Attempt,
    Signing,
    attempts_of,
)
from gateway.core import clock
from gateway.flows.model import Advance, Flow, Heartbeat, Result, Wait
from gateway.flows.retry_policy import Policy, StepError
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_once
from gateway.networks.families import SWEPT
from gateway.networks.node import NodeError
from gateway.networks.treasury import Deed, Draft, Opaque, Receipt, Treasury

CONFIRMED = "CONFIRMED"
CONFIRMING = "It waits for confirmations."

# How far above its first price a transaction is raised. A sweep had a fee cap to keep.
MAX_RAISE = {"sweep": 2, "swap": 2, "deployment": 2, "refund": 10, "payout": 10, "withdrawal": 10}
# Only its cancellation is: the store has capped what the call itself may cost.
MAX_RAISE["authorization"] = 10
# Fees may never come down again, and each later transaction waits behind this one.
CEILING_DOUBLES_EVERY = timedelta(hours=6)
# A node that lags or is in a reorg looks for a moment like one that has forgotten.
# These attempts take ten minutes.
PATIENCE = Policy(
    attempts=15,
    first_wait_seconds=3,
    wait_factor=2,
    max_wait_seconds=60,
    retry_names=("outcome_unknown",),
)
STUCK_AFTER = timedelta(hours=1)
LONGEST_WAIT_SECONDS = 300
SERIAL_TAKEN = f"chain_{SWEPT.serial_name}_taken"
_FAULTS: dict[Deed, str | None] = {
    "the call": None,
    "nothing": "chain_cancelled",
    "something else": SERIAL_TAKEN,
}


@dataclass(frozen=True)
class Tracker:
    signing: Signing
    treasury: Treasury
    flow: Flow
    sending: Sending
    signer: Signer
    attempts: list[Attempt]
    serial: int
    call: Opaque

    @classmethod
    async def of(cls, signing: Signing, flow: Flow, sending: Sending) -> "Tracker":
        if sending.signer_id is None or sending.serial is None or sending.call is None:
            raise ValueError("the gateway has not signed this")
        async with signing.database.unit() as unit:
            signer = await signers.load_signer(unit, sending.signer_id)
            attempts = await attempts_of(unit, sending.id)
        treasury = signing.treasuries[sending.network]
        return cls(signing, treasury, flow, sending, signer, attempts, sending.serial, sending.call)

    async def look(self, heartbeat: Heartbeat) -> Result:
        # Its last known hash may be that of a fee bump which a restore has lost.
        known = {each.hash for each in self.attempts} | {self.sending.tx_hash}
        hashes = [each for each in known if each]
        # Most looks end here, and need no fresh block from the watcher.
        if receipt := await self.treasury.receipt_of_any(hashes, must_exist=False):
            return await self._mined(receipt)
        tip = await self.signing.current_tip(self.treasury)
        is_serial_used = await self.treasury.count_sent(self.signer.address, tip.hash) > self.serial
        receipt = await self.treasury.receipt_of_any(hashes, True) if is_serial_used else None
        if receipt:
            return await self._mined(receipt)
        if clock.now() - self.sending.created_at > STUCK_AFTER:
            stuck = f"A {self.sending.purpose} has had no receipt for an hour."
            if self.signer.sealed_key and not (is_serial_used or self.sending.tx_hash):
                stuck += " An owner can cancel it under Balances."
            await self._alert(stuck)
        if is_serial_used:
            return await self._find_by_serial(tip, heartbeat)
        return await self._send()

    def _wait_for_confirmations(self, unit: Unit, receipt: Receipt, tip: Tip | None) -> Wait:
        network = self.treasury.network
        pause = network.confirming_poll_seconds
        request_poll(unit, network.name, clock.now() - timedelta(seconds=2 * pause))
        blocks = receipt.height - (tip.confirmed_height if tip else 0)
        blocks = min(blocks, network.confirmations)
        seconds = max((blocks - 1) * network.block_seconds / 2, pause)
        return Wait(min(seconds, LONGEST_WAIT_SECONDS), CONFIRMING)

    async def _send(self) -> Result:
        # A wallet whose key is lost can only send again what it has signed.
        network, can_sign = self.treasury.network, bool(self.signer.sealed_key)
        can_cancel = can_sign or any(each.is_cancellation for each in self.attempts)
        is_cancelled = can_cancel and self.sending.cancel_asked_at is not None
        # Once an owner has cancelled it, the gateway never offers the call itself again.
        offered = [each for each in self.attempts if each.is_cancellation == is_cancelled]
        try:
            if can_sign and (raised := await self._raised(offered)):
                offered.append(raised)
        except Withheld as why:
            waiting = await self.signing.hold_back(self.flow, network, why, "/balances")
            if not offered:
                return waiting
        attempt = offered[-1]
        refusal = await self.treasury.broadcast(attempt.raw)
        if refusal and attempt != offered[0]:
            # The wallet may not cover the higher fee, and the node may have lost the first.
            await self.treasury.broadcast(offered[0].raw)
        reason = f"{'Its cancellation' if is_cancelled else 'It'} waits for a block."
        reason += f" The node says: {refusal}" if refusal else ""
        waited = (clock.now() - attempt.signed_at).total_seconds()
        # Ever less often, as each look costs calls.
        seconds = max(network.poll_seconds + network.block_seconds / 2, waited / 4)
        return Wait(min(seconds, LONGEST_WAIT_SECONDS), reason)

    async def _raised(self, offered: list[Attempt]) -> Attempt | None:
        """The next attempt, if one is due. With none offered, it is the first cancellation."""
        network, last, now = self.treasury.network, self.attempts[-1], clock.now()
        if offered and now - last.signed_at < timedelta(seconds=network.bump_after_seconds):
            return None
        is_cancelled = self.sending.cancel_asked_at is not None
        if self.sending.purpose == "authorization" and not is_cancelled:
            return None
        at_most = None
        if offered:
            doublings = min((now - offered[0].signed_at) // CEILING_DOUBLES_EVERY, 30)
            at_most = offered[0].fees, MAX_RAISE[self.sending.purpose] << doublings
        draft = await self.treasury.outbid(
            self.signer.address, Draft(self.call, last.fees), at_most, is_cancelled
        )
        if draft is None:
            return None
        await self.treasury.get_ready_to_sign()
        async with self.signing.database.unit() as unit:
            return await self.signing.add_attempt(
                unit,
                self.signer,
                self.sending,
                last.number + 1,
                draft,
                is_cancellation=is_cancelled,
            )

    async def _mined(self, receipt: Receipt, deed: Deed | None = None) -> Result:
        network, database, now = self.treasury.network, self.signing.database, clock.now()
        async with database.unit() as unit:
            tip = await load_tip(unit, network.name)
            if tip is None or receipt.height > tip.confirmed_height:
                return self._wait_for_confirmations(unit, receipt, tip)
        replaced = await self._replacement(receipt, deed)
        await our_block(database, self.treasury, receipt.height)
        async with self.signing.database.unit() as unit:
            block = await hold_block(unit, network.name, receipt.height)
            # Dealing with a reorg sets back all above it, so that has to come first.
            if await has_reorg_mark(unit, network.name):
                return Wait(network.poll_seconds, CONFIRMING)
            # One below the blocks that are kept is taken on trust.
            is_forgotten = not block and receipt.height < await first_kept_height(
                unit, network.name
            )
            if (block.hash != receipt.block_hash) if block else not is_forgotten:
                raise NodeError("its receipt is from a block that is not on our chain")
            found = Confirmation(
                tx_hash=receipt.transaction_hash,
                block_height=receipt.height,
                block_time=block.time if block else now,
                fee_units=receipt.fee_units,
            )
            if not replaced and receipt.succeeded and self.sending.units:
                found.left_units, found.arrived_units = self.treasury.moved(
                    receipt, self.signer.address, self.call, self.sending.recipient
                )
            await signers.lock_state(unit, self.signer.id, network.name)
            await sendings.confirm(unit, network, self.sending, found, now)
        fault = replaced or (None if receipt.succeeded else "chain_reverted")
        if not fault and self.sending.units and not found.arrived_units:
            fault = "chain_not_transferred"
        return Advance(CONFIRMED, {"tx_hash": found.tx_hash, "fault": fault})

    async def _replacement(self, receipt: Receipt, deed: Deed | None) -> str | None:
        """The fault, if what was mined with its serial is not its own call."""
        for attempt in self.attempts:
            if attempt.hash == receipt.transaction_hash:
                return "chain_cancelled" if attempt.is_cancellation else None
        wallet, tx_hash = self.signer.address, receipt.transaction_hash
        return _FAULTS[deed or await self.treasury.deed_of(tx_hash, wallet, self.call)]

    async def _find_by_serial(self, tip: Tip, heartbeat: Heartbeat) -> Result:
        """No receipt is known for our hashes. A restore may have lost a fee bump's."""
        address, name = self.signer.address, self.treasury.network.serial_name.capitalize()
        found = await self.treasury.find_by_serial(
            address, self.serial, self.call, tip.height, heartbeat
        )
        if found is None:
            return StepError(
                "outcome_unknown",
                f"{name} {self.serial} of {address} is used, by a transaction that the node cannot "
                "show. It goes on looking; an archive node would find it.",
            )
        tx_hash, deed = found
        if (receipt := await self.treasury.receipt_of_any([tx_hash], must_exist=True)) is None:
            raise NodeError("it has no receipt for a transaction that it has in a block")
        return await self._mined(receipt, deed)

    async def _alert(self, message: str) -> None:
        signer, network, kind = self.signer, self.sending.network, "transaction_stuck"
        async with self.signing.database.unit() as unit:
            await raise_once(
                unit,
                f"{kind}:{self.sending.id}",
                signer.store_id,
                signer.livemode,
                kind,
                message,
                clock.now(),
                link="/balances",
                network=network,
            )
