"""Refunds and payouts: asking for them, approving them, and paying them from one's own wallet."""

from datetime import timedelta

from checkout_ui.qr import qr_code
from gateway.chain.checks import find_check
from gateway.chain.poll_requests import request_poll
from gateway.clearing.payouts import hot_wallet, recording, repeats
from gateway.clearing.payouts.listing import newest_payouts
from gateway.clearing.payouts.model import Payout, Requester, load_payout
from gateway.clearing.payouts.refund_requests import open_requests
from gateway.clearing.payouts.refund_terms import RefundOrder
from gateway.clearing.payouts.service import PayoutOrder
from gateway.clearing.payouts.view import PayoutObject
from gateway.core.errors import Conflict, Invalid
from gateway.core.money import from_base_units, plain
from gateway.core.validation import convert
from gateway.flows import failures, flows
from gateway.payments.follow_ups.alerts import order_name
from gateway.payments.follow_ups.refunds import load_refundable
from gateway.payments.follow_ups.service import read_seen_amount
from gateway.payments.rules.follow_up_rules import seen_shares
from gateway.payments.rules.model import PAID
from gateway.payments.rules.refund_shares import rounded, worth_left
from gateway.web.dashboard.frame.visit import (
    PAGE_SIZE,
    Confirmation,
    Pages,
    Redirect,
    Secret,
    View,
    Visit,
    whole,
)
from gateway.web.dashboard.money.payout_facts import facts_of_payout, name_in_book
from gateway.web.dashboard.payments.follow_up_facts import left_by_place, sum_text

pages = Pages()

_WHAT_FOLLOWS = {
    "AWAITING_ADDRESS": "You get a link for the payer, who gives the address that it goes to.",
    "APPROVED": "The hot wallet sends it as soon as its limits allow. It cannot be taken back.",
    "AWAITING_APPROVAL": "It is sent once a second person has approved it.",
    "AWAITING_WALLET": "You then pay it from your own wallet.",
}


@pages.get("/payouts", "viewer")
async def payout_list(visit: Visit) -> View:
    only_open, after = "open" in visit.query, visit.query.get("after")
    found = await newest_payouts(
        visit.unit, visit.store.id, ["refund", "payout"], after, PAGE_SIZE + 1, None, only_open
    )
    shown = await visit.services.payouts.show(visit.unit, found)
    requests = await open_requests(visit.unit, visit.store.id)
    return View(
        "money/payouts.html",
        only_open=only_open,
        requests=requests,
        **visit.paged(shown, lambda p: p.id),
    )


@pages.get("/payouts/new", "operator")
async def payout_form(visit: Visit) -> View:
    networks = visit.services.payments.offers.networks_of(visit.store)
    places = [
        (f"{network.name} {symbol}", f"{symbol} on {network.title}")
        for network in networks
        for symbol in network.assets
    ]
    book = await hot_wallet.address_book(visit.unit, visit.store.id)
    return View(
        "money/new_payout.html",
        places=places,
        book=book,
        has_hot_wallet=await _has_hot_wallet(visit),
    )


@pages.post("/payouts/new", "operator", payout_form)
async def create_payout(visit: Visit) -> Redirect:
    fields = _order(visit, "address", "paid_from", "note")
    order = convert(fields | {"amount": _amount(visit, fields)}, PayoutOrder)
    payouts = visit.services.payouts
    payout = await payouts.pay_out(visit.unit, visit.store, order, _requester(visit), visit.now)
    facts = await facts_of_payout(visit, payout)
    visit.confirm(Confirmation("Make this payout?", facts, _WHAT_FOLLOWS[payout.state], "Pay out"))
    visit.audit(f"Asked for {payout.summary}")
    return Redirect(f"/payouts/{payout.id}", "created")


@pages.get("/payments/{id}/refund", "operator")
async def refund_form(visit: Visit) -> View:
    money = await load_refundable(visit.unit, visit.store.id, visit.id)
    payment, follow_up, seen_amount = money.payment, None, None
    shares = [] if payment.is_open else money.shares
    if follow_up_id := visit.form.get("follow_up_id") or visit.query.get("follow_up"):
        follow_up = money.follow_up(follow_up_id)
        seen = visit.form.get("seen_amount") or visit.query.get("seen")
        seen_amount = min(read_seen_amount(seen) or follow_up.amount, follow_up.amount)
        shares = seen_shares(payment, money.shares, follow_up, seen_amount)
        shares = shares if follow_up.status == "open" else []
    refundable = [each for each in shares if each.deposit.final and each.deposit.is_the_payers]
    excess = rounded(money.excess, payment.decimals)
    return View(
        "money/new_refund.html",
        payment=payment,
        follow_up=follow_up,
        seen_amount=seen_amount,
        has_grown=follow_up and seen_amount != follow_up.amount,
        left=left_by_place(refundable, visit.services.catalog),
        excess=excess and sum_text(excess, payment.currency),
        has_hot_wallet=await _has_hot_wallet(visit),
    )


@pages.post("/payments/{id}/refund", "operator", refund_form)
async def create_refund(visit: Visit) -> Redirect:
    portion = visit.form.get("portion")
    fields = _order(visit, "follow_up_id", "seen_amount", "address", "paid_from", "note")
    fields["reference_id"] = visit.id
    if not visit.form.keys() & {"portion", "amount", "follow_up_id"}:
        raise Invalid("how much", "choose what to refund")
    if portion == "part" or "amount" in visit.form:
        fields["amount"] = _amount(visit, fields)
    if portion not in (None, "part"):
        fields["portion"] = visit.required("portion")
    order, payouts = convert(fields, RefundOrder), visit.services.payouts
    refund = await payouts.refund(visit.unit, visit.store, order, _requester(visit), visit.now)
    visit.confirm(await refund_confirmation(visit, refund, _WHAT_FOLLOWS[refund.state]))
    visit.audit(f"Asked for {refund.summary}")
    if refund.claim_url:
        return _claim_link(refund.id, refund.claim_url)
    return Redirect(f"/payouts/{refund.id}", "created")


@pages.get("/payouts/{id}", "viewer")
async def payout_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    stored = await load_payout(unit, store_id, visit.id)
    (payout,) = await visit.services.payouts.show(unit, [stored])
    code = None
    if payout.uri:
        network = visit.services.catalog[payout.network]
        code = network.qr_text(str(payout.address), network.assets[payout.asset], stored.amount)
        if network.polls_on_demand:
            request_poll(unit, network.name, visit.now - timedelta(seconds=network.poll_seconds))
    return View(
        "money/payout.html",
        payout=payout,
        payee=await name_in_book(visit, payout),
        history=await flows.history(unit, [payout.id]),
        is_in_review=bool(await failures.unresolved(unit, [payout.id, stored.sending_id])),
        closed_failure=await failures.left_standing(unit, [payout.id, stored.sending_id]),
        is_doubted=stored.doubted_at_retry is not None,
        is_own=visit.account.email in stored.requesters,
        code=code and qr_code(code),
        is_code_whole=str(code).lower() == str(payout.uri).lower(),
        wallet=await _wallets_side(visit, stored),
    )


@pages.post("/payouts/{id}/approve", "operator", payout_page)
async def approve(visit: Visit) -> Redirect:
    payouts, account_id = visit.services.payouts, visit.account.id
    payout = await payouts.approve(visit.unit, visit.store.id, visit.id, account_id, visit.now)
    facts = await facts_of_payout(visit, payout) | {"Asked for by": payout.requested_by}
    question, follows = f"Approve this {payout.kind}?", _WHAT_FOLLOWS[payout.state]
    visit.confirm(Confirmation(question, facts, follows, "Approve", asks_code=True))
    visit.audit(f"Approved {payout.summary}")
    return Redirect(f"/payouts/{visit.id}", "approved")


@pages.post("/payouts/{id}/cancel", "operator", payout_page)
async def cancel(visit: Visit) -> Redirect:
    who, why = visit.account.email, visit.required("reason")
    payouts = visit.services.payouts
    before = await payouts.find(visit.unit, visit.store.id, visit.id)
    if before.state == "FAILED":
        raise Conflict("already_ended", f"It had ended already. {before.detail}")
    payout = await payouts.cancel(visit.unit, visit.store.id, visit.id, who, why, visit.now)
    verb = "Reject" if payout.failure_code == "rejected" else "Cancel"
    follows = "The money that is set aside for it is released. It cannot be taken up again."
    if before.state == "AWAITING_WALLET":
        follows += f" Go on only if your wallet has not sent it. {before.detail or ''}"
    facts, button = await facts_of_payout(visit, payout), f"{verb} {payout.kind}"
    visit.confirm(Confirmation(f"{verb} this {payout.kind}?", facts, follows, button))
    visit.audit(f"Cancelled {payout.summary}: {why}")
    return Redirect(f"/payouts/{visit.id}", f"payout-{payout.failure_code}")


@pages.post("/payouts/{id}/paid", "operator", payout_page)
async def record_as_paid(visit: Visit) -> Redirect:
    unit, payouts, now = visit.unit, visit.services.payouts, visit.now
    stored = await load_payout(unit, visit.store.id, visit.id)
    (payout,) = await payouts.show(unit, [stored])
    network = visit.services.catalog.named(payout.network)
    tx_hash = network.read_tx_hash(visit.required("tx_hash"))
    facts = await facts_of_payout(visit, payout) | {"Transaction": tx_hash}
    follows = "If the chain bears that out, it is booked as paid and is not sent again."
    if stored.address and stored.is_from_own_wallet and stored.asset in network.assets:
        if (output := await recording.output_in(unit, stored, tx_hash)) is None:
            height = whole(visit.form, "block_height")
            check = await recording.look_up(unit, stored, tx_hash, height, now)
            return Redirect(f"/payouts/{visit.id}?check={check.id}")
        paid = plain(from_base_units(output.units, network.assets[stored.asset].decimals))
        asked = payout.asked_amount or payout.amount
        facts |= {"Amount": f"{paid} {payout.asset}", "Asked for": f"{asked} {payout.asset}"}
        follows = "It is booked with the amount that was really paid, once it is confirmed."
        if payout.tx_hash:
            follows += f" That comes on top of {payout.tx_hash}, which pays it too."
    await payouts.record_as_paid(unit, visit.store.id, visit.id, tx_hash, now)
    question = f"Record this {payout.kind} as paid?"
    visit.confirm(Confirmation(question, facts, follows, "Record it"))
    visit.audit(f"Recorded {visit.id} as paid by {tx_hash}")
    return Redirect(f"/payouts/{visit.id}", "recorded" if stored.is_from_own_wallet else None)


@pages.post("/payouts/{id}/disown", "operator", payout_page)
async def disown(visit: Visit) -> Redirect:
    payout = await visit.services.payouts.find(visit.unit, visit.store.id, visit.id)
    network, who = visit.services.catalog.named(payout.network), visit.account.email
    repeat_id = visit.required("payment")
    repeat = await repeats.disown(visit.unit, network, payout.id, repeat_id, who, visit.now)
    facts = await facts_of_payout(visit, payout)
    facts |= {"Amount": f"{plain(repeat.amount)} {payout.asset}", "Transaction": repeat.tx_hash}
    follows = "It is taken out of your books. Go on only if your wallet's history lacks it."
    visit.confirm(Confirmation("Did somebody else send this?", facts, follows, "Take it out"))
    visit.audit(f"Took {repeat.tx_hash} out of the books of {payout.id}, as somebody else's")
    return Redirect(f"/payouts/{visit.id}", "disowned")


@pages.post("/payouts/{id}/link", "operator", payout_page)
async def renew_link(visit: Visit) -> Redirect:
    payouts = visit.services.payouts
    url = await payouts.renew_claim_url(visit.unit, visit.store.id, visit.id, _requester(visit))
    facts = await facts_of_payout(visit, await payouts.find(visit.unit, visit.store.id, visit.id))
    follows = "The link that the payer has now stops working."
    visit.confirm(Confirmation("Make a new claim link?", facts, follows, "Make a new link"))
    visit.audit(f"Made a new claim link for refund {visit.id}")
    return _claim_link(visit.id, url)


async def _wallets_side(visit: Visit, payout: Payout) -> dict[str, object] | None:
    """For one that the merchant's own wallet pays."""
    unit, network = visit.unit, visit.services.catalog.get(payout.network)
    is_awaited = payout.is_from_own_wallet and payout.address
    if not (is_awaited and network and payout.asset in network.assets):
        return None
    check_id = visit.query.get("check")
    check = await find_check(unit, visit.store.id, check_id) if check_id else None
    looked_up = check.tx_hash if check else None
    return {
        "check": check,
        "unrecorded": await recording.unrecorded(unit, network, payout, looked_up),
        "repeats": await repeats.repeats_of(unit, network, payout.id),
    }


async def refund_confirmation(visit: Visit, refund: PayoutObject, follows: str) -> Confirmation:
    money = await load_refundable(visit.unit, visit.store.id, str(refund.reference_id))
    payment = money.payment
    facts = await facts_of_payout(visit, refund) | {"For": order_name(payment)}
    if payment.status in PAID:
        kept = worth_left(each for each in money.shares if each.deposit.counts)
        has = sum_text(rounded(kept, payment.decimals), payment.currency)
        facts["The order keeps"] = f"{has} of {sum_text(payment.amount, payment.currency)}"
    sql = "SELECT FROM installation WHERE restored_at > %(created_at)s"
    if await visit.unit.execute(sql, created_at=payment.created_at):
        follows += (
            " This payment was restored from a backup, which may lack a refund of it. Look in your"
            " wallet's history first."
        )
    return Confirmation("Make this refund?", facts, follows, f"Refund {facts['Amount']}")


async def _has_hot_wallet(visit: Visit) -> bool:
    return await hot_wallet.limits_of(visit.unit, visit.store.id) is not None


def _requester(visit: Visit) -> Requester:
    return Requester(visit.account.email, (visit.account.id,))


def _order(visit: Visit, *names: str) -> dict[str, str]:
    fields = {name: visit.form[name] for name in names if name in visit.form}
    if place := visit.form.get("place"):
        fields["network"], _, fields["asset"] = place.partition(" ")
    return fields


def _amount(visit: Visit, order: dict[str, str]) -> str:
    return f"{visit.number('amount', order.get('asset', '')):f}"


def _claim_link(refund_id: str, url: str) -> Redirect:
    secret = Secret(
        "The payer's claim link",
        "Send it to the payer and nobody else: whoever opens it says where the refund goes.",
        url,
    )
    return Redirect(f"/payouts/{refund_id}", secret=secret)
