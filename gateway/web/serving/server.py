"""Serves an application with Granian, inside this process and on its event loop."""

import asyncio
from typing import Any

from granian.constants import Interfaces
from granian.server.embed.asyncio import Server
from litestar import Litestar

from gateway.core.errors import SetupError
from gateway.infra.host.shutdown import let_finish
from gateway.web.serving.front import Application

# For the server's own threads to write out the last answers.
FLUSH_SECONDS = 0.1


async def serve_http(app: Litestar, host: str, port: int, front: Application | None = None) -> None:
    """Runs until it is cancelled, and then lets the requests under way finish."""
    wrapped, under_way = front or app, 0

    async def counted(scope: Any, receive: Any, send: Any) -> None:
        nonlocal under_way
        under_way += 1
        try:
            await wrapped(scope, receive, send)
        finally:
            under_way -= 1

    server = Server(
        counted,
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        # At its default of 128, a burst of connections waits seconds for the kernel to retry them.
        backlog=4096,
        # Requests that wait to be started. It would else follow the backlog.
        backpressure=128,
        websockets=False,
        log_enabled=False,
    )
    serving = asyncio.create_task(server.serve())
    try:
        await asyncio.shield(serving)
    except (RuntimeError, OSError, ValueError) as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error}") from None
    except asyncio.CancelledError:
        # They run first, to end the answers that would never finish by themselves.
        for hook in app.on_shutdown:
            await hook()  # type: ignore[call-arg]
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.sleep(FLUSH_SECONDS)
        # The embedded server counts as stopped at once, with its requests still running.
        await let_finish(lambda: under_way or not serving.done())
        await asyncio.sleep(FLUSH_SECONDS)
        raise
