"""The `web` role."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from litestar import Litestar

from gateway.core.errors import SetupError
from gateway.infra.db.database import Database
from gateway.infra.db.load_shedding import Admission
from gateway.infra.installation.health import READINESS, Health, installation_tag
from gateway.infra.installation.key_holders import follow_keys
from gateway.payments.service import Payments
from gateway.roles.runtime import Runtime
from gateway.roles.supervisor import is_port_free
from gateway.web.app import create_app, create_dashboard_app
from gateway.web.common.services import Services
from gateway.web.serving.admission import admitting
from gateway.web.serving.front import Front, Observer, log_request
from gateway.web.serving.server import serve_http
from gateway.webhooks.endpoints import Endpoints

log = logging.getLogger(__name__)


async def serve_web(runtime: Runtime) -> None:
    settings = runtime.settings
    for listener in (settings.web, settings.dashboard):
        if listener:
            await _refuse_anothers_port(runtime.database, listener.host, listener.port)
    admission = Admission(runtime.database.shed_load())
    services = Services(
        settings,
        runtime.database,
        runtime.vault,
        runtime.catalog,
        Payments(settings, runtime.catalog),
        Endpoints(settings.webhooks, runtime.vault),
    )
    health = Health(runtime.database)
    observers: list[Observer] = [log_request] if settings.web.log_requests else []
    if settings.monitoring.port:
        from gateway.operations.monitoring.metrics import request_timer

        observers.append(request_timer())

    async def serve(app: Litestar, url: str, host: str, port: int) -> None:
        log.info("Serving %s on %s port %d", url, host, port)
        front = Front(admitting(app, admission), health, observers)
        await serve_http(app, host, port, front)

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(follow_keys(runtime.database, "web", runtime.vault))
            with _without_pydantic():
                web, app = settings.web, create_app(services)
                tasks.create_task(serve(app, settings.public_url, web.host, web.port))
                if apart := settings.dashboard:
                    app = create_dashboard_app(services)
                    tasks.create_task(serve(app, settings.dashboard_url, apart.host, apart.port))
    except* SetupError as errors:
        raise errors.exceptions[0] from None


async def _refuse_anothers_port(database: Database, host: str, port: int) -> None:
    """Processes on one port share its callers. Only those of one gateway may."""
    if is_port_free(host, port):
        return
    from gateway.infra.net.outbound import HttpClient, NoReply

    async with database.unit() as unit:
        tag = await installation_tag(unit)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}{READINESS}"
    with suppress(NoReply):
        async with HttpClient() as client:
            reply = await client.request(url, None, {}, seconds=10, max_bytes=1000)
        is_answer = reply.status == 200 or b'"installation"' in reply.body
        if is_answer and tag.encode() not in reply.body:
            raise SetupError(f"Port {port} on {host} is in use, and not by this gateway.")


@contextmanager
def _without_pydantic() -> Iterator[None]:
    """web3 brings it along, and Litestar would load its 7 MB for plugins that nothing uses."""
    is_hidden = sys.modules.setdefault("pydantic", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["pydantic"]
