"""HTTP servers on loopback, on the simulation's own event loop."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(handler):
    """Gives the server's URL."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def body_of(request):
    """None if its sender was killed half-way."""
    try:
        return await request.read()
    except ConnectionError:
        return None
