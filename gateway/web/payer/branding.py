"""A store's logo and colour. The colour is a style sheet, as the policy allows no inline style."""

import re
from typing import Any

from litestar import Request, Response, Router, get
from litestar.params import FromPath

from checkout_ui.colours import brand_styles
from gateway.core.errors import NotFound
from gateway.stores.logos import load_logo
from gateway.web.common import inputs
from gateway.web.common.pages import HEADERS
from gateway.web.common.services import Services
from gateway.web.payer.public_limits import PublicLimits

# A new logo or colour has a new address.
_HEADERS = {**HEADERS, "Cache-Control": "max-age=86400"}


def branding_router(services: Services, limits: PublicLimits) -> Router:
    @get("/logo/{store_id:str}")
    async def logo(request: Request[Any, Any, Any], store_id: FromPath[str]) -> Response[bytes]:
        limits.admit(request.scope)
        async with services.database.unit() as unit:
            media_type, image = await load_logo(unit, inputs.path_id(store_id))
        return Response(image, media_type=media_type, headers=_HEADERS)

    @get("/colour/{digits:str}")
    async def colour(digits: FromPath[str]) -> Response[str]:
        if not re.fullmatch("[0-9a-f]{6}", digits):
            raise NotFound("colour")
        return Response(brand_styles(f"#{digits}"), media_type="text/css", headers=_HEADERS)

    return Router("/brand", route_handlers=[logo, colour])
