"""The private listener that any role can have, for probes and metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gateway.core.errors import Invalid
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.infra.installation.health import PROBES, Health
from gateway.networks.catalog import Catalog
from gateway.operations.monitoring.metrics import scrape


@asynccontextmanager
async def monitored(
    settings: Settings, catalog: Catalog, database: Database, port: int
) -> AsyncIterator[None]:
    health, host = Health(database), settings.monitoring.host

    async def probe(request: web.Request) -> web.Response:
        status, body = await health.answer(request.path)
        return web.Response(status=status, body=body, content_type="application/json")

    async def metrics(_: web.Request) -> web.Response:
        body = await scrape(settings, catalog, database)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), *(web.get(path, probe) for path in PROBES)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = f"cannot listen on {host} port {port}: {error.strerror}"
            raise Invalid("monitoring", cause) from None
        yield
    finally:
        await runner.cleanup()
