"""Answers the API calls that are not admitted, before the application has spent time on them."""

from typing import Any

import msgspec
from psycopg_pool import TooManyRequests

from gateway.infra.db.load_shedding import Admission
from gateway.web.api.routes import PREFIX
from gateway.web.common.problems import MEDIA_TYPE, describe
from gateway.web.serving.front import Application


def admitting(app: Application, admission: Admission) -> Application:
    async def answer(scope: Any, receive: Any, send: Any) -> None:
        if not scope["path"].startswith(PREFIX):
            return await app(scope, receive, send)
        try:
            await admission.enter()
        except TooManyRequests as error:
            return await _refuse(send, error)
        try:
            return await app(scope, receive, send)
        finally:
            admission.leave()

    return answer


async def _refuse(send: Any, error: TooManyRequests) -> None:
    problem, named = describe(error)
    named["Content-Type"] = MEDIA_TYPE
    headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
    await send({"type": "http.response.start", "status": problem.status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(problem)})
