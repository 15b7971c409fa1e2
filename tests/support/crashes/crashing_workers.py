"""Keeps two real workers running, which die without a word at set points of clearing's steps.

They are forked from here, so that a restart costs no imports. Each crash leaves a file, and
happens once for each flow, step and kind of result.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psycopg

from gateway.clearing.sending.signing import Signing
from gateway.flows.model import FINAL, Wait
from gateway.flows.runner import Engine
from gateway.roles import worker
from gateway.roles.runtime import run_role
from tests.support.crashes.quick_starts import make_starts_quick

POINTS = BEFORE, BETWEEN, AFTER = "before the effect", "between effect and write", "after the write"


def sabotage(marks, point_of):
    perform, record, sign = Engine.perform, Engine.record, Signing.sign

    # One crash at a time, so that none cuts another short of its point.
    turn = asyncio.Lock()

    def is_due(point, store_id, *place):
        if point_of.get(store_id) == point:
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
                os._exit(9)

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
                os._exit(9)

    async def crashing_sign(signing, unit, state, draft, sending):
        await sign(signing, unit, state, draft, sending)
        await crash_if(is_due, BEFORE, sending.store_id, "signed", "uncommitted", sending.id)

    Engine.perform, Engine.record, Signing.sign = crashing_perform, crashing_record, crashing_sign


def main(config, database_url, marks, point_of):
    make_starts_quick()
    sabotage(Path(marks), json.loads(point_of))
    running = 0
    while True:
        for _ in range(2 - running):
            if os.fork() == 0:
                run_role(Path(config), "worker", worker.work, signs=True)
                os._exit(0)
        os.wait()
        running = 1
        # The living worker's leases end too, so that the two run the same steps at once.
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("""
                UPDATE work SET due_at = now()
                WHERE id IN (SELECT id FROM work WHERE lease IS NOT NULL FOR UPDATE SKIP LOCKED)
            """)


if __name__ == "__main__":
    main(*sys.argv[1:])
