"""A payment's URL for programs, and for the checkout's own script: it asks for a signature."""

import asyncio
import time
from typing import Any

import msgspec
from litestar import Request, Response

from gateway.clearing.signatures.offers import Offer
from gateway.clearing.signatures.service import Outcome, Signatures
from gateway.core import clock
from gateway.core.errors import Conflict
from gateway.infra.db.unit import Unit
from gateway.infra.host.shutdown import SHUTDOWN
from gateway.networks.authorization import Authorization
from gateway.networks.treasury import SweptNetwork
from gateway.payments.records.loading import load_shown
from gateway.payments.rules.aggregator import refuse_unless_payable
from gateway.payments.rules.model import PAID, Payment
from gateway.payments.rules.quoting import still_owed
from gateway.stores.stores import Store
from gateway.web.common.pages import HEADERS
from gateway.web.common.problems import problem_response
from gateway.web.common.services import Services
from gateway.web.payer import x402_messages as messages
from gateway.web.payer.public_limits import PublicLimits

# For its block. Proxies and clients commonly give up after 30 seconds.
WAIT_SECONDS = 25
_PAY_ON_THE_PAGE = "It cannot be paid by signature just now. Open this URL in a browser."

AnyRequest = Request[Any, Any, Any]


def is_from_program(request: AnyRequest) -> bool:
    for name, value in request.scope["headers"]:
        if name == b"payment-signature":
            return True
        if name == b"accept" and messages.wants_json(value[:500].decode("latin-1")):
            return True
    return False


class X402:
    def __init__(self, services: Services, limits: PublicLimits) -> None:
        self._services = services
        self._database = services.database
        self._limits = limits
        self.signatures = Signatures(services.database, services.payments)

    async def answer(
        self, request: AnyRequest, client: str, store: Store, payment: Payment
    ) -> Response[bytes] | None:
        """None for a store that takes no signatures, where the page is all that there is."""
        try:
            if header := request.headers.get(messages.SIGNATURE_HEADER):
                return await self._take(request, client, store, payment, header)
            if not store.takes_signatures:
                return None
            if payment.status in PAID or (payment.is_open and not still_owed(payment)):
                return await self._standing(payment.id, 200 if payment.is_paid else 202)
            refuse_unless_payable(payment, clock.now())
            asking = await self._ask(store, payment, f"{messages.SIGNATURE_HEADER} is required")
            # Never the page, whose 200 a program would take for having nothing to pay.
            return asking or problem_response(request, Conflict("not_offered", _PAY_ON_THE_PAGE))
        except Exception as error:
            return problem_response(request, error)

    async def _ask(self, store: Store, payment: Payment, error: str) -> Response[bytes] | None:
        async def offers_of(unit: Unit) -> list[Offer]:
            return await self.signatures.offers(unit, store, payment.id, clock.now())

        if not (offers := await self._database.run(offers_of)):
            return None
        url = f"{self._services.settings.public_url}/pay/{payment.id}"
        asked = messages.payment_required(url, payment.description, offers, error, clock.now())
        response = _json(asked, 402)
        response.set_header("PAYMENT-REQUIRED", messages.as_header(asked))
        return response

    async def _take(
        self, request: AnyRequest, client: str, store: Store, payment: Payment, header: str
    ) -> Response[bytes]:
        try:
            network, signed = messages.read_payment(header, self._services.catalog.values())
        except Conflict as refusal:
            return await self._refuse(request, store, payment, refusal)
        outcome = await self._outcome(client, payment, network, signed)
        if outcome.code is None:
            response = await self._standing(payment.id, 200)
        elif outcome.is_pending:
            # Never 402, which would have the payer sign again.
            response = await self._standing(payment.id, 202)
        else:
            why = Conflict(outcome.code, outcome.message)
            response = await self._refuse(request, store, payment, why)
        told = messages.settlement(network, signed, outcome.tx_hash, outcome.code, outcome.message)
        response.set_header("PAYMENT-RESPONSE", messages.as_header(told))
        return response

    async def _outcome(
        self, client: str, payment: Payment, network: SweptNetwork, signed: Authorization
    ) -> Outcome:
        # Each costs calls to a node, so it counts even if it is refused.
        await self._database.run(
            lambda unit: self._limits.count_choice(
                unit, client, payment, network, signed.asset, clock.now()
            )
        )
        try:
            submission_id = await self.signatures.accept(payment.id, network, signed)
        except Conflict as refusal:
            return Outcome(refusal.code, refusal.detail)
        began = time.monotonic()
        while True:
            outcome, waited = await self.signatures.outcome(submission_id), time.monotonic() - began
            if not outcome.is_pending or waited > WAIT_SECONDS or SHUTDOWN.has_begun:
                return outcome
            await asyncio.sleep(min(0.1 + waited / 10, 1))

    async def _refuse(
        self, request: AnyRequest, store: Store, payment: Payment, refusal: Conflict
    ) -> Response[bytes]:
        """It asks again only if another signature could do."""
        asking = None
        if refusal.code not in ("payment_closed", "deposit_confirming"):
            asking = await self._ask(store, payment, messages.reason_for(refusal.code))
        return asking or problem_response(request, refusal)

    async def _standing(self, payment_id: str, status: int) -> Response[bytes]:
        """No more than the payer's page shows."""
        async with self._database.unit() as unit:
            (shown,) = await load_shown(unit, [payment_id])
        whole = self._services.payments.presenter.show(shown.payment, shown.tip_heights)
        fields = "reference_id", "status", "paid", "final", "amount", "currency", "return_url"
        response = _json({name: getattr(whole, name) for name in fields}, status)
        if status == 202:
            response.set_header("Retry-After", "2")
        return response


def _json(document: dict[str, Any], status: int) -> Response[bytes]:
    body, headers = msgspec.json.encode(document), {**HEADERS, "Vary": "Accept"}
    return Response(body, status_code=status, media_type="application/json", headers=headers)
