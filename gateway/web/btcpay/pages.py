"""What a plugin sends a browser to."""

from pathlib import Path
from typing import Any

from litestar import Request, Response, Router, get
from litestar.params import FromPath

from checkout_ui.model import Money
from checkout_ui.render import STATIC_FOLDER, render_refund_request
from gateway.clearing.payouts.refund_requests import find_by_token
from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.validation import convert
from gateway.payments.receipts import storefront_of
from gateway.payments.records.view import amount_text
from gateway.stores.stores import load_store
from gateway.web.btcpay.permissions import Application
from gateway.web.common import inputs
from gateway.web.common.pages import page, problem_page, reader_of, see_other
from gateway.web.common.services import Services
from gateway.web.payer.public_limits import PublicLimits

_SCRIPTS = STATIC_FOLDER / "modal.js", Path(__file__).with_name("btcpay.js")


def pages_router(services: Services, limits: PublicLimits) -> Router:
    script = b"\n".join(each.read_bytes() for each in _SCRIPTS)

    @get("/i/{invoice_id:str}")
    async def checkout(invoice_id: FromPath[str]) -> Response[str]:
        return see_other(f"{services.base_path}/pay/{inputs.path_id(invoice_id)}")

    @get("/modal/btcpay.js")
    async def modal() -> Response[bytes]:
        headers = {"Cache-Control": "max-age=3600"}
        return Response(script, media_type="text/javascript", headers=headers)

    @get("/pull-payments/{token:str}")
    async def refund(request: Request[Any, Any, Any], token: FromPath[str]) -> Response[str]:
        limits.admit(request.scope)
        async with services.database.unit() as unit:
            found = await find_by_token(unit, token := inputs.path_id(token))
            store = storefront_of(await load_store(unit, found.store_id))
        if found.refund_id:
            return see_other(f"{services.base_path}/refund/{token}")
        currency, is_rejected = found.currency, found.decided_by is not None
        total = Money(amount_text(found.amount, currency), currency, currency in FIAT_DECIMALS)
        reader = reader_of(request)
        return page(render_refund_request(services.base_path, store, total, is_rejected, reader))

    return Router(
        "",
        route_handlers=[checkout, modal, refund],
        exception_handlers={Exception: problem_page(services.base_path, translated=True)},
    )


def consent_address(services: Services, query_string: bytes) -> str:
    query = inputs.listed_fields(query_string)
    wanted = {
        "name": query.get("applicationName", [""])[0][:100],
        # The owner chooses the store.
        "permissions": [each.partition(":")[0].lower() for each in query.get("permissions", [])],
        "redirect": query.get("redirect", [None])[0],
    }
    packed = convert(wanted, Application).pack()
    return f"{services.settings.dashboard_url}/dashboard/connect?request={packed}"
