"""The Litestar application."""

from litestar import Litestar, Response, get

from checkout_ui.render import STATIC_FOLDER
from gateway.web.api.routes import api_router
from gateway.web.branding import branding_router
from gateway.web.checkout import checkout_router
from gateway.web.coldtill import coldtill_router
from gateway.web.dashboard.rendering import DASHBOARD_STATIC
from gateway.web.dashboard.routes import dashboard_router
from gateway.web.link_pages import link_router
from gateway.web.open_files import make_room_for_streams
from gateway.web.pages import see_other, static_files
from gateway.web.problems import MAX_BODY_BYTES, problem_response
from gateway.web.public_limits import PublicLimits
from gateway.web.services import Services
from gateway.web.streams import Streams


def create_app(services: Services) -> Litestar:
    @get("/")
    async def home() -> Response[str]:
        return see_other(f"{services.base_path}/dashboard")

    static = static_files(STATIC_FOLDER, DASHBOARD_STATIC)
    limits = PublicLimits(services.settings, services.catalog)
    capacity = make_room_for_streams(services.settings.checkout.max_streams)
    streams = Streams(services.database, capacity)
    public = [
        checkout_router(services, limits, streams),
        link_router(services, limits),
        branding_router(services, limits),
    ]
    apis = [api_router(services), coldtill_router(services)]
    return Litestar(
        [home, static, *apis, *public, dashboard_router(services)],
        on_shutdown=[streams.close],
        exception_handlers={Exception: problem_response},
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=None,
        logging_config=None,
    )
