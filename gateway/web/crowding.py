"""Keeps a crowd of API calls outside the application, where waiting and refusing cost little.

The database layer refuses what has waited too long, but by then a call has cost half as much as
serving it would. Thousands of those would leave no time to serve any.
"""

import asyncio
from typing import Any

import msgspec
from psycopg_pool import TooManyRequests

from gateway.infra.database import WAIT_FOR_TURN_SECONDS, Database
from gateway.web.api.routes import PREFIX
from gateway.web.front import Application
from gateway.web.problems import MEDIA_TYPE, describe

MAX_CALLS_INSIDE = 500
LOOKS = 4


class Door:
    def __init__(self, app: Application, database: Database) -> None:
        self._app = app
        self._database = database
        self._inside = 0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if not scope["path"].startswith(PREFIX):
            return await self._app(scope, receive, send)
        looks = 0
        # Slow uploads alone can fill it, and must not shut others out.
        while self._inside >= MAX_CALLS_INSIDE and self._database.has_queue:
            if (looks := looks + 1) > LOOKS:
                return await _refuse(send)
            await asyncio.sleep(WAIT_FOR_TURN_SECONDS / LOOKS)
        self._inside += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self._inside -= 1


async def _refuse(send: Any) -> None:
    problem, named = describe(TooManyRequests(f"{MAX_CALLS_INSIDE} API calls are under way"))
    named["Content-Type"] = MEDIA_TYPE
    headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
    await send({"type": "http.response.start", "status": problem.status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(problem)})
