"""Refunds and payouts: asking for them, approving them, and paying them from one's own wallet."""

from checkout_ui.qr import qr_code
from gateway.clearing.engine import failures, flows
from gateway.clearing.payouts import hot_wallet
from gateway.clearing.payouts.model import Requester, load_payout
from gateway.clearing.payouts.refund_terms import RefundOrder
from gateway.clearing.payouts.service import PayoutOrder
from gateway.clearing.payouts.view import newest_payouts
from gateway.core.validation import convert
from gateway.payments.follow_ups import find_follow_up
from gateway.payments.model import PAID
from gateway.payments.refunds import load_refundable
from gateway.stores import two_step
from gateway.web.dashboard.visit import PAGE_SIZE, Pages, Redirect, Secret, View, Visit

pages = Pages()


@pages.get("/payouts", "viewer")
async def payout_list(visit: Visit) -> View:
    only_open, after = "open" in visit.query, visit.query.get("after")
    found = await newest_payouts(
        visit.unit, visit.store.id, ["refund", "payout"], after, PAGE_SIZE + 1, None, only_open
    )
    shown = await visit.services.payouts.show(visit.unit, found)
    return View("money/payouts.html", only_open=only_open, **visit.paged(shown, lambda p: p.id))


@pages.get("/payouts/new", "operator")
async def payout_form(visit: Visit) -> View:
    networks = visit.services.payments.offers.networks_of(visit.store)
    places = [
        (f"{network.name} {symbol}", f"{symbol} on {network.title}")
        for network in networks
        for symbol in network.assets
    ]
    book = await hot_wallet.address_book(visit.unit, visit.store.id)
    return View("money/new_payout.html", places=places, book=book)


@pages.post("/payouts/new", "operator", payout_form)
async def create_payout(visit: Visit) -> Redirect:
    fields = _order(visit, "address", "note")
    order = convert(fields | {"amount": _amount(visit, fields)}, PayoutOrder)
    payouts = visit.services.payouts
    payout = await payouts.pay_out(visit.unit, visit.store, order, _requester(visit), visit.now)
    visit.audit(f"Asked for {payout.summary}")
    return Redirect(f"/payouts/{payout.id}", "created")


@pages.get("/payments/{id}/refund", "operator")
async def refund_form(visit: Visit) -> View:
    money = await load_refundable(visit.unit, visit.store.id, visit.id)
    follow_up_id = visit.form.get("follow_up_id") or visit.query.get("follow_up")
    follow_up = follow_up_id and await find_follow_up(visit.unit, visit.store.id, follow_up_id)
    payment = money.payment
    return View(
        "money/new_refund.html",
        payment=payment,
        follow_up=follow_up,
        left={place: amount.normalize() for place, amount in money.left.items() if amount > 0},
        has_excess=payment.status in PAID and money.kept_value > payment.amount,
    )


@pages.post("/payments/{id}/refund", "operator", refund_form)
async def create_refund(visit: Visit) -> Redirect:
    portion = visit.form.get("portion")
    fields = _order(visit, "follow_up_id", "address", "note") | {"reference_id": visit.id}
    if portion == "part" or "amount" in visit.form:
        fields["amount"] = _amount(visit, fields)
    if portion not in (None, "part"):
        fields["portion"] = visit.required("portion")
    order, payouts = convert(fields, RefundOrder), visit.services.payouts
    refund = await payouts.refund(visit.unit, visit.store, order, _requester(visit), visit.now)
    visit.audit(f"Asked for {refund.summary}")
    if refund.claim_url:
        return _claim_link(refund.id, refund.claim_url)
    return Redirect(f"/payouts/{refund.id}", "created")


@pages.get("/payouts/{id}", "viewer")
async def payout_page(visit: Visit) -> View:
    unit, store_id = visit.unit, visit.store.id
    stored = await load_payout(unit, store_id, visit.id)
    (payout,) = await visit.services.payouts.show(unit, [stored])
    book = await hot_wallet.address_book(unit, store_id)
    labels = {(each.network, each.address): each.label for each in book}
    return View(
        "money/payout.html",
        payout=payout,
        payee=labels.get((payout.network, payout.address or "")),
        history=await flows.history(unit, [payout.id]),
        is_in_review=bool(await failures.unresolved(unit, [payout.id, stored.sending_id])),
        is_doubted=stored.doubted_at_retry is not None,
        is_own=visit.account.email in stored.requesters,
        code=payout.uri and qr_code(payout.uri),
    )


@pages.post("/payouts/{id}/approve", "operator", payout_page)
async def approve(visit: Visit) -> Redirect:
    unit, store_id, services = visit.unit, visit.store.id, visit.services
    await load_payout(unit, store_id, visit.id)
    code = visit.required("code")
    await two_step.check_code(unit, services.vault, visit.account, code, visit.address, visit.now)
    payout = await services.payouts.approve(unit, store_id, visit.id, visit.account.id, visit.now)
    visit.audit(f"Approved {payout.summary}")
    return Redirect(f"/payouts/{visit.id}", "approved")


@pages.post("/payouts/{id}/cancel", "operator", payout_page)
async def cancel(visit: Visit) -> Redirect:
    who, why = visit.account.email, visit.required("reason")
    payouts = visit.services.payouts
    payout = await payouts.cancel(visit.unit, visit.store.id, visit.id, who, why, visit.now)
    visit.audit(f"Cancelled {payout.summary}: {why}")
    return Redirect(f"/payouts/{visit.id}", "not-sent")


@pages.post("/payouts/{id}/paid", "operator", payout_page)
async def record_as_paid(visit: Visit) -> Redirect:
    text = visit.required("tx_hash")
    await visit.services.payouts.record_as_paid(visit.unit, visit.store.id, visit.id, text)
    visit.audit(f"Recorded {visit.id} as paid by {text}")
    return Redirect(f"/payouts/{visit.id}", "saved")


@pages.post("/payouts/{id}/link", "operator", payout_page)
async def renew_link(visit: Visit) -> Redirect:
    payouts = visit.services.payouts
    url = await payouts.renew_claim_url(visit.unit, visit.store.id, visit.id, _requester(visit))
    visit.audit(f"Made a new claim link for refund {visit.id}")
    return _claim_link(visit.id, url)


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
