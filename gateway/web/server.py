"""Serves an application with Granian, inside this process and on its event loop."""

import asyncio

from granian.constants import Interfaces
from granian.server.embed.asyncio import Server
from litestar import Litestar

from gateway.core.errors import Invalid

SHUTDOWN_SECONDS = 5


async def serve_http(app: Litestar, host: str, port: int) -> None:
    """Runs until it is cancelled, and then lets the requests under way finish."""
    server = Server(
        app,
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        websockets=False,
        log_enabled=False,
    )
    serving = asyncio.create_task(server.serve())
    try:
        await asyncio.shield(serving)
    except (RuntimeError, OSError, ValueError) as error:
        raise Invalid("web", f"cannot listen on {host} port {port}: {error}") from None
    except asyncio.CancelledError:
        # They run first, to end the answers that would never finish by themselves.
        for hook in app.on_shutdown:
            await hook()  # type: ignore[call-arg]
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait([serving], timeout=SHUTDOWN_SECONDS)
        raise
