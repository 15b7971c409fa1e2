"""A time limit or a lost lock stops a task, in whichever turn of the event loop it comes."""

import asyncio

import pytest
import uvloop

from gateway.infra.db.database import Database
from gateway.networks import json_rpc
from gateway.networks.json_rpc import RpcClient
from gateway.networks.node import NodeError
from tests.support.waiting import PATIENCE_SECONDS
from watchers.source import is_woken

TURNS = range(8)


async def pass_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def stops_when_cancelled(task):
    """A task that has missed its cancellation goes on for ever."""
    task.cancel()
    await asyncio.wait([task], timeout=PATIENCE_SECONDS)
    has_stopped = task.cancelled()
    task.cancel()
    return has_stopped


@pytest.mark.parametrize("turns", TURNS)
def test_a_unit_that_is_just_being_handed_a_connection(cluster, turns):
    async def hold_a_unit(database):
        async with database.unit():
            await asyncio.Event().wait()

    async def scenario():
        async with Database(cluster, max_connections=1) as database:
            async with database.unit():
                waiting = asyncio.create_task(hold_a_unit(database))
                await pass_turns(5)
            await pass_turns(turns)
            assert await stops_when_cancelled(waiting)
            async with database.unit() as unit:
                assert await unit.column(int, "SELECT 1") == [1], "the connection came back"

    uvloop.run(scenario())


@pytest.mark.parametrize("turns", TURNS)
def test_a_unit_that_is_just_handing_its_connection_on(cluster, turns):
    async def use(database):
        async with database.unit():
            await pass_turns(1)

    async def scenario():
        async with Database(cluster, max_connections=1) as database:
            await use(database)
            first, second = (asyncio.create_task(use(database)) for _ in range(2))
            await pass_turns(turns)
            first.cancel()
            await second
            async with database.unit() as unit:
                assert await unit.column(int, "SELECT 1") == [1], "the connection came back"

    uvloop.run(scenario())


@pytest.mark.parametrize("turns", TURNS)
def test_a_watcher_that_is_just_being_woken(turns):
    async def scenario():
        wake = asyncio.Event()

        async def keep_resting():
            while True:
                await is_woken(wake, 60)

        running = asyncio.create_task(keep_resting())
        await pass_turns(5)
        wake.set()
        await pass_turns(turns)
        assert await stops_when_cancelled(running)

    uvloop.run(scenario())


@pytest.fixture
def node_fails(monkeypatch):
    """Once it is set, the node fails in the very next turn, which no real one can be made to."""
    fails = asyncio.Event()

    async def fetch(*_):
        await fails.wait()
        raise NodeError("it is down", retry_after_seconds=60)

    monkeypatch.setattr(json_rpc, "fetch", fetch)
    return fails


async def ask_in_vain():
    with pytest.raises(NodeError):
        await RpcClient(None, "http://127.0.0.1").each(str, "any", [(1,), (2,)])


@pytest.mark.parametrize("turns", TURNS)
def test_a_batch_of_calls_that_is_just_failing(node_fails, turns):
    async def ask_then_carry_on():
        await ask_in_vain()
        await asyncio.Event().wait()

    async def scenario():
        asking = asyncio.create_task(ask_then_carry_on())
        await pass_turns(5)
        node_fails.set()
        await pass_turns(turns)
        assert await stops_when_cancelled(asking)

    uvloop.run(scenario())


def test_a_time_limit_is_still_a_timeout_after_a_batch_has_failed(node_fails):
    async def scenario():
        node_fails.set()
        async with asyncio.timeout(None) as limit:
            await ask_in_vain()
            limit.reschedule(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        uvloop.run(scenario())
