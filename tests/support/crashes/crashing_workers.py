"""Keeps two workers running, which die without a word at set points of clearing's steps.

A worker that dies loses all that it had in memory and writes nothing more, and the next is put
together from scratch. Only the process and its connections are reused, as there are hundreds of
deaths. Each leaves a file, and happens once for each flow, step and kind of result.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psycopg

from gateway.clearing.sending.signing import Signing
from gateway.clearing.swaps.swapper import Swapper
from gateway.flows.model import FINAL, Wait
from gateway.flows.runner import Engine
from gateway.infra.db.connections import Connection
from gateway.roles import worker
from gateway.roles.runtime import run_role

POINTS = BEFORE, BETWEEN, AFTER = "before the effect", "between effect and write", "after the write"

is_dead = asyncio.Event()


async def die():
    is_dead.set()
    await asyncio.Future()


def sabotage(marks, point_of):
    perform, record, sign = Engine.perform, Engine.record, Signing.sign
    execute, look = Connection.execute, Swapper._look_at

    # One crash at a time, so that none cuts another short of its point.
    turn = asyncio.Lock()

    def is_due(point, store_id, *place):
        if point_of.get(store_id) == point and not is_dead.is_set():
            with suppress(FileExistsError):
                (marks / " ".join([store_id, *place])).touch(exist_ok=False)
                return True
        return False

    def is_due_for(point, flow, result=None):
        place = flow.kind, flow.state, flow.id, str(isinstance(result, Wait))
        return flow.state not in FINAL and is_due(point, flow.store_id, *place)

    async def crash_if(is_due, *arguments):
        async with turn:
            if is_due(*arguments):
                await die()

    async def crashing_perform(engine, claim):
        await crash_if(is_due_for, BEFORE, claim.flow)
        outcome = await perform(engine, claim)
        await crash_if(is_due_for, BETWEEN, claim.flow, outcome.result)
        return outcome

    async def crashing_record(engine, unit, lane, outcomes, still_ours):
        await record(engine, unit, lane, outcomes, still_ours)
        async with turn:
            await unit.commit()
            written = [each for each in outcomes if each.flow.id in still_ours]
            if sum(is_due_for(AFTER, each.flow, each.result) for each in written):
                await die()

    async def crashing_sign(signing, unit, state, draft, sending):
        await sign(signing, unit, state, draft, sending)
        await crash_if(is_due, BEFORE, sending.store_id, "signed", "uncommitted", sending.id)

    async def crashing_look(swapper, store, signer, conversion):
        delay = await look(swapper, store, signer, conversion)
        place = store.id, "swap", "look", conversion.code, delay.code if delay else "done"
        await crash_if(is_due, point_of.get(store.id, ""), *place)
        return delay

    async def execute_while_alive(connection, statement, *rest, **options):
        # The server would roll back for a process that is gone.
        if is_dead.is_set() and statement != "ROLLBACK":
            raise psycopg.OperationalError("the worker is dead")
        return await execute(connection, statement, *rest, **options)

    Connection.execute, Swapper._look_at = execute_while_alive, crashing_look
    Engine.perform, Engine.record, Signing.sign = crashing_perform, crashing_record, crashing_sign


async def live_again_and_again(runtime):
    while True:
        async with asyncio.TaskGroup() as tasks:
            life = tasks.create_task(worker.work(runtime))
            await is_dead.wait()
            life.cancel()
        is_dead.clear()
        # The living worker's leases end too, so that the two run the same steps at once.
        async with runtime.database.unit() as unit:
            await unit.execute("""
                UPDATE work SET due_at = now()
                WHERE id IN (SELECT id FROM work WHERE lease IS NOT NULL FOR UPDATE SKIP LOCKED)
            """)


def main(config, marks, point_of):
    sabotage(Path(marks), json.loads(point_of))
    os.fork()
    run_role(Path(config), "worker", live_again_and_again, signs=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
