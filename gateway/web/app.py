"""The Litestar application."""

from litestar import Litestar, Response, get

from checkout_ui.render import STATIC_FOLDER
from gateway.web.api.routes import api_router
from gateway.web.checkout import checkout_router
from gateway.web.coldtill import coldtill_router
from gateway.web.dashboard import dashboard_router
from gateway.web.pages import see_other, static_files
from gateway.web.problems import MAX_BODY_BYTES, problem_response
from gateway.web.services import Services


def create_app(services: Services) -> Litestar:
    @get("/")
    async def home() -> Response[str]:
        return see_other(f"{services.base_path}/dashboard")

    static = static_files(STATIC_FOLDER)
    apis = [api_router(services), coldtill_router(services)]
    return Litestar(
        [home, static, *apis, checkout_router(services), dashboard_router(services)],
        exception_handlers={Exception: problem_response},
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=None,
        logging_config=None,
    )
