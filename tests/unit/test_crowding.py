import asyncio
import json
from types import SimpleNamespace

from gateway.infra.db import load_shedding
from gateway.infra.db.load_shedding import MAX_CALLS_ADMITTED, Admission
from gateway.web.serving.admission import admitting


def test_only_api_calls_wait_outside_and_only_while_the_database_has_a_queue(monkeypatch):
    monkeypatch.setattr(load_shedding, "WAIT_FOR_TURN_SECONDS", 0.01)
    turns, sent = SimpleNamespace(has_queue=True, locked=lambda: turns.has_queue), []

    async def send(message):
        sent.append(message)

    async def app(scope, *_):
        await scope["released"].wait()
        sent.append("served")

    async def crowd():
        door, held, free = admitting(app, Admission(turns)), asyncio.Event(), asyncio.Event()
        free.set()

        def call(path="/api/v1/payment", released=free):
            return asyncio.create_task(door({"path": path, "released": released}, None, send))

        inside = [call(released=held) for _ in range(MAX_CALLS_ADMITTED)]
        await call()
        start, body = sent
        assert (start["status"], dict(start["headers"])[b"retry-after"]) == (503, b"1")
        assert json.loads(body["body"])["code"] == "unavailable"
        await call("/pay/pay_1")
        turns.has_queue = False
        await call()
        assert sent[2:] == ["served", "served"]

        turns.has_queue, waiting = True, call()
        await asyncio.sleep(0)
        held.set()
        await asyncio.gather(waiting, *inside)
        assert sent[4:] == (MAX_CALLS_ADMITTED + 1) * ["served"]

    asyncio.run(crowd())
