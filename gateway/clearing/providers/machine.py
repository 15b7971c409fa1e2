"""A payment's way through its provider: ask, fund, and ask again until it has paid.

There is one flow for a payment, however many deposits paid it. Its id follows from the payment's,
so the provider gets the same key after a crash, a reorg or a restore.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

import msgspec
from msgspec import Struct

from gateway.clearing.providers.protocol import Answer, Ask, Funds, PayeeCode, Provider
from gateway.clearing.providers.service import WEBHOOK_PATH, is_pinned, link_of
from gateway.clearing.settlements.books import update_books, wake_settlements
from gateway.clearing.settlements.handover import KIND
from gateway.clearing.settlements.position import ASSET_RECEIVED
from gateway.core import clock
from gateway.core.money import ZERO, plain, round_up, smallest_unit
from gateway.flows.model import (
    SUCCESS,
    Advance,
    Flow,
    Heartbeat,
    Machine,
    Refuse,
    Result,
    Step,
    Wait,
)
from gateway.flows.retry_policy import Policy, StepError
from gateway.infra.db.database import Database
from gateway.infra.db.unit import Unit
from gateway.infra.installation.secrets import Vault
from gateway.infra.net.outbound import HttpClient
from gateway.ledger.model import Account, Kind, Posting, Valuation
from gateway.ledger.posting import last_entries, restate
from gateway.payments.follow_ups.refunds import Refundable, load_refundable, lock_refundable
from gateway.payments.providers.terms import terms_of_provider
from gateway.payments.records.view import amount_text
from gateway.payments.rules.model import PayeeStatus, Payment
from gateway.payments.rules.refund_shares import Share, rounded, worth
from gateway.payments.service import Payments
from gateway.stores.stores import Wallet, load_store

# The key makes every call safe to repeat. These attempts take about half an hour.
POLICY = Policy(
    attempts=12,
    first_wait_seconds=1,
    wait_factor=2,
    max_wait_seconds=600,
    retry_names=("invalid_reply",),
    retry_statuses=(408, 409, 425, 500),
)
POLL_SECONDS = 2, 600
# For a payee. A bank may be closed for a long weekend, so the store's own money has longer.
PATIENCE, PATIENCE_FOR_THE_STORE = timedelta(days=1), timedelta(days=5)


class _Spent(Struct):
    """The part of one deposit that the provider is given."""

    network: str
    asset: str
    amount: Decimal
    rate: Decimal
    usd_rate: Decimal
    decimals: int


class _Data(Struct):
    provider_id: str
    # Stored before it is first sent, so that a repeat has the same bytes.
    ask: Ask
    spent: list[_Spent]
    # In the payment's currency, once the provider has paid.
    fee: Decimal = ZERO


class ProviderSettling(Machine):
    kind = KIND

    def __init__(
        self, database: Database, vault: Vault, client: HttpClient, payments: Payments
    ) -> None:
        self._database = database
        self._vault = vault
        self._client = client
        self._payments = payments
        self._catalog = payments.offers.catalog

    def steps(self) -> Mapping[str, Step]:
        steps = {
            ASSET_RECEIVED: self._prepare,
            "CLEARING": self._ask,
            "SETTLING": self._follow,
            "SETTLED": self._book,
        }
        return {state: Step.singly(run, policy=POLICY) for state, run in steps.items()}

    async def changed(self, unit: Unit, flows: Sequence[Flow], now: datetime) -> None:
        # The deposits' own settlements wait for this one, and let their money be swept.
        await wake_settlements(unit, [str(flow.payment_id) for flow in flows])

    async def _prepare(self, flow: Flow, _: Heartbeat) -> Result:
        async with self._database.unit() as unit:
            money = await lock_refundable(unit, flow.store_id, str(flow.payment_id))
            payment = money.payment
            if payment.closed_reason == "reversed":
                await self._tell(unit, flow, "failed")
                return Refuse("chain_reversed", "A reorg took the money before anyone was asked.")
            if not payment.is_final:
                return Wait(POLL_SECONDS[1], "It waits for the full confirmations.")
            pinned = (await load_store(unit, flow.store_id)).wallet(flow.data["provider_id"])
            shares = _shares_for(money, pinned)
            given = rounded(worth(shares), payment.decimals)
            if payment.payee and min(given, money.order_keeps) < payment.amount:
                await self._tell(unit, flow, "failed")
                return Refuse("not_covered", "The coins that the provider takes are too few.")
            if not shares:
                return Advance(SUCCESS, note="None of what pays the order is the provider's.")
            await self._tell(unit, flow, "pending")
            sql = """
                SELECT address FROM deposit_address
                WHERE payment_id = %(id)s AND wallet_id = %(wallet_id)s
            """
            (sender,) = await unit.column(str, sql, id=payment.id, wallet_id=pinned.id)
        spent = self._spent(shares)
        ask = self._ask_for(flow, payment, pinned, given, self._funds(spent, sender))
        return Advance("CLEARING", msgspec.to_builtins(_Data(pinned.id, ask, spent)))

    def _spent(self, shares: Sequence[Share]) -> list[_Spent]:
        """A deposit that is too much is cut at the asset's last place, in the provider's favour."""
        spent = []
        for share in shares:
            deposit = share.deposit
            decimals = self._catalog[deposit.network].assets[deposit.asset].decimals
            amount = round_up(share.amount.quantize(smallest_unit(24)), decimals)
            usd_rate = deposit.usd_rate or ZERO
            spent.append(_Spent(*deposit.place, amount, share.rate, usd_rate, decimals))
        return spent

    def _funds(self, spent: Sequence[_Spent], sender: str) -> list[Funds]:
        totals: defaultdict[tuple[str, str], Decimal] = defaultdict(Decimal)
        for each in spent:
            totals[each.network, each.asset] += each.amount
        return [
            Funds(name, symbol, self._catalog[name].assets[symbol].contract, plain(amount), sender)
            for (name, symbol), amount in sorted(totals.items())
        ]

    def _ask_for(
        self, flow: Flow, payment: Payment, pinned: Wallet, given: Decimal, funds: list[Funds]
    ) -> Ask:
        payee = payment.payee
        return Ask(
            id=flow.id,
            livemode=flow.livemode,
            reference_id=payment.id,
            amount=amount_text(payment.amount if payee else given, payment.currency),
            currency=payment.currency,
            payee=PayeeCode(payee.name, payee.qr) if payee else None,
            address=pinned.destination,
            funds=funds,
            webhook_url=f"{self._payments.presenter.public_url}{WEBHOOK_PATH}/{flow.id}",
        )

    async def _ask(self, flow: Flow, _: Heartbeat) -> Result:
        data = msgspec.convert(flow.data, _Data)
        async with self._database.unit() as unit:
            provider = await self._provider(unit, data)
            payment = (await load_refundable(unit, flow.store_id, data.ask.reference_id)).payment
        if payment.closed_reason == "reversed":
            return StepError(
                "reversed", "A reorg took the money. The provider may have been asked."
            )
        if not payment.is_paid:
            return Wait(POLL_SECONDS[1], "Its money has to confirm again.")
        answer = await provider.ask(data.ask, flow.key)
        if answer.status == "failed":
            return await self._failed(flow, answer)
        if not is_pinned(data.ask.address, answer.address):
            message = (
                f"The provider names the address {answer.address}, and not the pinned "
                f"{data.ask.address}. The gateway sweeps nothing to it for this payment."
            )
            return StepError("address_changed", message)
        # From here on the money may be swept.
        return Advance("SETTLING", money_moved=True)

    async def _follow(self, flow: Flow, _: Heartbeat) -> Result:
        data, now = msgspec.convert(flow.data, _Data), clock.now()
        async with self._database.unit() as unit:
            provider = await self._provider(unit, data)
            payment_id = data.ask.reference_id
            position = (await update_books(unit, self._catalog, [payment_id], now))[payment_id]
            if data.ask.payee:
                await _hurry(unit, payment_id)
        is_unswept = any(not each.is_held_back for each in position.holdings)
        note = "It waits for the sweep." if is_unswept else "It waits for the provider to pay."
        funded = {(each.network, each.asset) for each in data.spent}
        if any(e.is_held_back and (e.network, e.asset) in funded for e in position.holdings):
            note = "Its address has a coin that the provider does not take. See Failure review."
        try:
            answer = await provider.status_of(flow.id)
        except StepError as error:
            if POLICY.wait_after(error, 1) is None:
                raise
            note = error.message
        else:
            if answer.status == "paid":
                return Advance(
                    "SETTLED", {"reference": answer.reference, "fee": str(answer.fee or 0)}
                )
            if answer.status == "failed":
                return await self._failed(flow, answer)
        if position.money.handover and position.money.handover.is_reversed:
            return StepError("reversed", "A reorg took money that the provider was told of.")
        swept_at = [each.block_time for each in position.money.outflows]
        waited = now - max([flow.changed_at, *swept_at])
        # The store's own money may lie below the threshold for a sweep for any time.
        if waited > (PATIENCE if data.ask.payee else PATIENCE_FOR_THE_STORE) and (
            data.ask.payee or not is_unswept
        ):
            return StepError("overdue", f"The provider has still not paid. {note}")
        least, most = POLL_SECONDS
        return Wait(min(max(waited.total_seconds() / 4, least), most), note)

    async def _failed(self, flow: Flow, answer: Answer) -> Result:
        payment_id, why = str(flow.payment_id), answer.reason or "it gave no reason"
        async with self._database.unit() as unit:
            await self._tell(unit, flow, "failed")
            sql = "SELECT FROM outflow WHERE payment_id = %(id)s LIMIT 1"
            # Anyone may sweep, so money can move before the provider has accepted.
            has_moved = flow.commitment == "moved" or await unit.execute(sql, id=payment_id)
        if has_moved:
            message = f"The provider did not pay, and the money goes to your account there: {why}"
            return StepError("provider_failed", message)
        return Refuse("provider_declined", f"The provider declined: {why}")

    async def _book(self, flow: Flow, _: Heartbeat) -> Result:
        postings = list(self._postings(flow, msgspec.convert(flow.data, _Data)))
        async with self._database.unit() as unit:
            await self._tell(unit, flow, "paid")
            booked = await last_entries(unit, [each.subject for each in postings])
            await restate(unit, booked, postings, clock.now())
        return Advance(SUCCESS)

    def _postings(self, flow: Flow, data: _Data) -> Iterator[Posting]:
        """A payee gets all, and the fee comes on top. From the store's own payout it is kept."""
        total = sum([each.amount * each.rate for each in data.spent], ZERO)
        charged = data.fee if data.ask.payee else min(data.fee, total)
        for number, each in enumerate(data.spent):
            fee = rounded(each.amount * charged / total, each.decimals)
            paid = each.amount if data.ask.payee else each.amount - fee
            parts: list[tuple[str, Kind, Account, Decimal]] = [
                (f"{number}", "provider_payout", "payouts", paid),
                (f"{number}:fee", "provider_fee", "provider_fees", fee),
            ]
            for part, kind, account, amount in parts:
                if amount:
                    yield Posting(
                        subject=f"{flow.key}:{part}",
                        store_id=flow.store_id,
                        kind=kind,
                        network=each.network,
                        asset=each.asset,
                        amount=amount,
                        credit="provider",
                        debit=account,
                        occurred_at=flow.changed_at,
                        payment_id=flow.payment_id,
                        # As the deposit was, so that the two cancel.
                        valuation=Valuation(data.ask.currency, each.rate, each.usd_rate),
                    )

    async def _provider(self, unit: Unit, data: _Data) -> Provider:
        link = await link_of(unit, self._vault, data.provider_id)
        return Provider(self._client, link.url, link.secret)

    async def _tell(self, unit: Unit, flow: Flow, status: PayeeStatus) -> None:
        payment_id = str(flow.payment_id)
        await self._payments.report_payee(unit, flow.store_id, payment_id, status, clock.now())


def _shares_for(money: Refundable, pinned: Wallet) -> list[Share]:
    """What pays the order. The rest stays the store's, in its account with the provider."""
    terms = terms_of_provider(pinned)
    return [
        each
        for each in money.shares
        if each.reason is None and each.deposit.final and terms.takes(*each.deposit.place)
    ]


async def _hurry(unit: Unit, payment_id: str) -> None:
    """A payee does not wait until a sweep is worth its fee."""
    await unit.execute(
        """
        UPDATE holding SET is_requested = true, is_new = true
        WHERE payment_id = %(id)s AND sweep_id IS NULL
          AND NOT (is_requested OR is_stuck OR is_held_back)
        """,
        id=payment_id,
    )
