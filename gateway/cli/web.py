"""The `web` role."""

import logging

from gateway.cli.runtime import Runtime
from gateway.payments.service import Payments
from gateway.web.app import create_app
from gateway.web.server import serve_http
from gateway.web.services import Services
from gateway.webhooks.endpoints import Endpoints

log = logging.getLogger(__name__)


async def serve_web(runtime: Runtime) -> None:
    settings = runtime.settings
    services = Services(
        settings,
        runtime.database,
        runtime.vault,
        runtime.catalog,
        Payments(settings, runtime.catalog),
        Endpoints(settings.webhooks, runtime.vault),
    )
    log.info("Serving %s on %s port %d", settings.public_url, settings.web.host, settings.web.port)
    await serve_http(create_app(services), settings.web.host, settings.web.port)
