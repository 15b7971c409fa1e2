"""What people and programs can do with refunds and payouts. Nothing here commits."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.clearing.announcing import announce
from gateway.clearing.payouts import checks, outputs, recording, view
from gateway.clearing.payouts.model import (
    APPROVED,
    AWAITING_ADDRESS,
    AWAITING_APPROVAL,
    AWAITING_WALLET,
    PREFIXES,
    Payout,
    Requester,
    add_payout,
    load_payout,
    store_payout,
)
from gateway.clearing.payouts.refund_terms import AssetAmount, Note, PaidFrom, RefundOrder, hold_for
from gateway.clearing.payouts.view import PayoutObject
from gateway.clearing.sending.sendings import Sending
from gateway.clearing.settlements import inquiries
from gateway.core import clock
from gateway.core.errors import Conflict, Forbidden, NotFound
from gateway.core.ids import new_id
from gateway.core.money import ZERO, parse_amount, to_base_units
from gateway.flows import flows
from gateway.flows.model import FAILED, FINAL, SUCCESS, Advance, Flow, Refuse
from gateway.infra.db.cache import BriefCache
from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.infra.host.settings import Settings
from gateway.networks.catalog import Catalog
from gateway.networks.network import Network
from gateway.payments.follow_ups import refunds
from gateway.payments.records.order_names import order_of
from gateway.rates.book import latest_price
from gateway.stores.authority import workers_of
from gateway.stores.stores import Store
from gateway.stores.team import members_of
from gateway.stores.tokens import digest_of

_EVENTS = {AWAITING_APPROVAL: "awaiting_approval", SUCCESS: "succeeded", FAILED: "failed"}
_WAITS_FOR = {AWAITING_APPROVAL: "a second person's approval", AWAITING_WALLET: "your wallet"}


class PayoutOrder(Struct, forbid_unknown_fields=True, kw_only=True):
    network: str
    asset: str
    amount: AssetAmount
    address: str
    paid_from: PaidFrom | None = None
    note: Note | None = None


class Payouts:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._public_url = settings.public_url
        self._max_price_age = timedelta(seconds=settings.rates.max_age_seconds)
        self._catalog = catalog
        self._prices = BriefCache(latest_price)

    async def pay_out(
        self, unit: Unit, store: Store, order: PayoutOrder, requester: Requester, now: datetime
    ) -> PayoutObject:
        network, asset = checks.network_and_asset(self._catalog, store, order.network, order.asset)
        payout = Payout(
            id=new_id(PREFIXES["payout"], now),
            kind="payout",
            store_id=store.id,
            network=network.name,
            asset=asset.symbol,
            amount=parse_amount(order.amount, asset.decimals, asset.symbol),
            note=order.note,
            requested_by=requester.name,
            requesters=await _emails_of(unit, requester),
            requester_ids=sorted(set(requester.ids)),
            is_from_own_wallet=await checks.is_for_own_wallet(
                unit, store, network, order.paid_from
            ),
        )
        await self._address(unit, payout, order.address)
        return await self._open(unit, store, payout, now)

    async def refund(
        self,
        unit: Unit,
        store: Store,
        order: RefundOrder,
        requester: Requester,
        now: datetime,
        claim_digest: str | None = None,
    ) -> PayoutObject:
        """`claim_digest` is that of a claim link which the payer has been given already."""
        money = await refunds.lock_refundable(unit, store.id, order.reference_id.strip())
        hold = hold_for(new_id(PREFIXES["refund"], now), order, money, self._catalog)
        if await inquiries.is_in_doubt(unit, money.payment):
            raise Conflict("payee_has_it", f"{inquiries.IN_DOUBT} See Failure review if it lasts.")
        network = self._catalog[hold.network]
        payout = Payout(
            id=hold.id,
            kind="refund",
            store_id=store.id,
            payment_id=hold.payment_id,
            network=hold.network,
            asset=hold.asset,
            amount=hold.amount,
            note=order.note,
            requested_by=requester.name,
            requesters=await _emails_of(unit, requester),
            requester_ids=sorted(set(requester.ids)),
            is_from_own_wallet=await checks.is_for_own_wallet(
                unit, store, network, order.paid_from
            ),
        )
        claim_url = None
        if order.address and order.address.strip():
            await self._address(unit, payout, order.address)
        elif claim_digest:
            payout.claim_digest = claim_digest
        else:
            claim_url = self._new_claim_url(payout)
        await refunds.set_aside(unit, money.payment, hold, now)
        shown = await self._open(unit, store, payout, now)
        shown.claim_url = claim_url
        return shown

    async def show(self, unit: Unit, payouts: Sequence[Payout]) -> list[PayoutObject]:
        return await view.show(unit, self._catalog, payouts)

    async def find(self, unit: Unit, store_id: str, payout_id: str) -> PayoutObject:
        return (await self.show(unit, [await load_payout(unit, store_id, payout_id)]))[0]

    async def find_claim(self, unit: Unit, token: str) -> Payout:
        sql = "SELECT {fields} FROM payout WHERE claim_digest = %(digest)s"
        if payout := await unit.row(Payout, sql, digest=digest_of(token)):
            return payout
        raise NotFound("refund")

    async def claim(self, unit: Unit, token: str, address: str, now: datetime) -> None:
        """The first address stands."""
        found = await self.find_claim(unit, token)
        _, flow = await self._lock(unit, found.store_id, found.id)
        payout = await self.find_claim(unit, token)
        if flow.state == AWAITING_ADDRESS:
            await self._address(unit, payout, address)
            await store_payout(unit, payout)
            state = await self._release(unit, payout, flow)
            await self._move(unit, flow, Advance(state), now)

    async def renew_claim_url(
        self, unit: Unit, store_id: str, payout_id: str, requester: Requester
    ) -> str:
        """The old one stops working. Whoever gets the new one could give the address."""
        payout, flow = await self._lock(unit, store_id, payout_id)
        if flow.state != AWAITING_ADDRESS:
            raise Conflict("not_awaiting_address", "It does not wait for an address.")
        url = self._new_claim_url(payout)
        payout.requesters = sorted({*payout.requesters, *await _emails_of(unit, requester)})
        payout.requester_ids = sorted({*payout.requester_ids, *requester.ids})
        await store_payout(unit, payout)
        return url

    async def approve(
        self, unit: Unit, store_id: str, payout_id: str, account_id: str, now: datetime
    ) -> PayoutObject:
        """The caller has had this person give a TOTP code for it."""
        payout, flow = await self._lock(unit, store_id, payout_id)
        member = next((m for m in await members_of(unit, store_id) if m.id == account_id), None)
        if member is None or account_id not in await workers_of(unit, store_id):
            raise Forbidden("Approving takes the role of operator.")
        if not member.has_two_step:
            raise Conflict("two_step_needed", "Turn on two-step sign-in in your account first.")
        if member.email in payout.requesters:
            raise Conflict(
                "second_person_needed", "Someone who did not ask for it must approve it."
            )
        if flow.state != AWAITING_APPROVAL:
            raise Conflict(
                "not_awaiting_approval", "It does not wait for approval, so nothing was done."
            )
        payout.approved_by = member.email
        await store_payout(unit, payout)
        state = AWAITING_WALLET if payout.is_from_own_wallet else APPROVED
        return await self._move(
            unit, flow, Advance(state, note=f"Approved by {member.email}."), now
        )

    async def cancel(
        self, unit: Unit, store_id: str, payout_id: str, who: str, why: str | None, now: datetime
    ) -> PayoutObject:
        """For one that awaits approval, this is its rejection."""
        payout, flow = await self._lock(unit, store_id, payout_id)
        if flow.state == FAILED:
            return await self.find(unit, store_id, payout_id)
        code = "rejected" if flow.state == AWAITING_APPROVAL else "cancelled"
        refusal = Refuse(code, f"{code.capitalize()} by {who}" + (f": {why}" if why else "."))
        if payout.is_from_own_wallet and payout.address:
            await outputs.stop_awaiting(unit, payout.sending_id, refusal, now)
        return await self._move(unit, flow, refusal, now)

    async def record_as_paid(
        self, unit: Unit, store_id: str, payout_id: str, text: str, now: datetime
    ) -> None:
        """By a transaction that the gateway did not take for it. The chain has to bear that out."""
        payout, flow = await self._lock(unit, store_id, payout_id)
        tx_hash = self._catalog.named(payout.network).read_tx_hash(text)
        if payout.is_from_own_wallet and payout.address:
            await recording.record(unit, self._catalog[payout.network], payout, tx_hash, now)
        elif flow.state == APPROVED and payout.doubted_at_retry is not None:
            payout.paid_by = tx_hash
            await store_payout(unit, payout)
            await flows.wake(unit, [flow.id])
        else:
            raise Conflict("not_in_doubt", "There is no doubt about whether it is paid.")

    async def note_change(self, unit: Unit, flow: Flow, now: datetime) -> PayoutObject:
        """Runs in the transaction of each new state."""
        payout = await load_payout(unit, flow.store_id, flow.id)
        if flow.state in FINAL:
            await unit.execute("UPDATE payout SET is_open = false WHERE id = %(id)s", id=flow.id)
        if payout.payment_id and flow.state == FAILED:
            await refunds.release(unit, payout.store_id, payout.payment_id, payout.id, now)
        if payout.payment_id and flow.state == SUCCESS:
            who = payout.requested_by
            await refunds.note_paid(unit, payout.store_id, payout.payment_id, payout.id, who, now)
        (shown,) = await self.show(unit, [payout])
        await _make_known(unit, flow, shown, now)
        return shown

    def _new_claim_url(self, payout: Payout) -> str:
        token = secrets.token_hex(24)
        payout.claim_digest = digest_of(token)
        return f"{self._public_url}/refund/{token}"

    async def _address(self, unit: Unit, payout: Payout, text: str) -> None:
        network = self._catalog.named(payout.network)
        payee = await checks.read_payee(unit, self._catalog, network, text)
        checks.check_payable(network, payee.address, payout.amount)
        if payout.is_from_own_wallet:
            await checks.refuse_own_wallet(unit, payout.store_id, network, payee)
        payout.address, payout.match_key = payee.address, payee.match_key
        payout.usd = await self._usd_value(unit, payout)

    async def _usd_value(self, unit: Unit, payout: Payout) -> Decimal | None:
        price = await self._prices.get(unit, payout.asset)
        return checks.usd_value(price, payout, self._max_price_age)

    async def _open(self, unit: Unit, store: Store, payout: Payout, now: datetime) -> PayoutObject:
        network = self._catalog[payout.network]
        usd = payout.usd or await self._usd_value(unit, payout)
        await checks.reserve(unit, checks.Reservation(payout, network, usd or ZERO))
        add_payout(unit, payout)
        flow = Flow(
            id=payout.id,
            kind=payout.kind,
            lane=f"payouts {store.id}",
            store_id=store.id,
            livemode=store.livemode,
            payment_id=payout.payment_id,
            data={"network": payout.network, "asset": payout.asset, "amount": payout.amount},
            state=AWAITING_ADDRESS,
            created_at=now,
            changed_at=now,
        )
        if payout.address:
            flow = replace(flow, state=await self._release(unit, payout, flow))
        flows.start(unit, flow)
        if payout.is_from_own_wallet:
            await unit.flush()
            (shown,) = await self.show(unit, [payout])
        else:
            shown = await view.show_one(unit, self._catalog, payout, flow, None)
        await _make_known(unit, flow, shown, now)
        return shown

    async def _release(self, unit: Unit, payout: Payout, flow: Flow) -> str:
        """The state in which it goes on, once it has an address."""
        network = self._catalog[payout.network]
        if not payout.is_from_own_wallet:
            return AWAITING_APPROVAL if await checks.needs_approval(unit, payout) else APPROVED
        sending = sending_for(payout, network, clock.now())
        await outputs.await_output(unit, sending, str(payout.address), flow.livemode)
        return AWAITING_APPROVAL if await checks.lacks_authority(unit, payout) else AWAITING_WALLET

    async def _lock(self, unit: Unit, store_id: str, payout_id: str) -> tuple[Payout, Flow]:
        locked = await flows.lock(unit, [payout_id])
        return await load_payout(unit, store_id, payout_id), locked[payout_id]

    async def _move(
        self, unit: Unit, flow: Flow, result: Advance | Refuse, now: datetime
    ) -> PayoutObject:
        return await self.note_change(unit, await flows.move(unit, flow, result, now), now)


async def _make_known(unit: Unit, flow: Flow, shown: PayoutObject, now: datetime) -> None:
    if flow.version == 1:
        announce(unit, flow.store_id, f"{shown.kind}.created", shown, now)
    if event := _EVENTS.get(flow.state, "progress" if flow.version > 1 else None):
        announce(unit, flow.store_id, f"{shown.kind}.{event}", shown, now)
    if flow.state in _WAITS_FOR:
        message = f"The {shown.summary} waits for {_WAITS_FOR[flow.state]}. {flow.note or ''}"
        raise_alert(
            unit,
            flow.store_id,
            flow.livemode,
            "payout_waiting",
            message.strip(),
            now,
            link=f"/payouts/{flow.id}",
            order=await order_of(unit, flow.store_id, flow.payment_id),
            network=shown.network,
            payout_id=flow.id,
        )


def sending_for(payout: Payout, network: Network, now: datetime) -> Sending:
    return Sending(
        id=payout.sending_id,
        store_id=payout.store_id,
        network=network.name,
        purpose=payout.kind,
        payout_id=payout.id,
        payment_id=payout.payment_id,
        asset=payout.asset,
        units=to_base_units(payout.amount, network.assets[payout.asset].decimals),
        recipient=payout.match_key,
        created_at=now,
    )


async def _emails_of(unit: Unit, requester: Requester) -> list[str]:
    return await unit.column(
        str,
        """
        SELECT email FROM account WHERE id = ANY(%(ids)s)
        UNION
        SELECT created_by FROM api_key WHERE id = ANY(%(ids)s)
        """,
        ids=list(requester.ids),
    )
