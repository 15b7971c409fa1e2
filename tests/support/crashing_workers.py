"""Keeps two real workers running, which die without a word at set points of clearing's steps.

They are forked from here, so that a restart costs no imports. Each crash leaves a file, and
happens once for each flow, step and kind of result.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psycopg

from gateway.clearing.engine.model import FINAL, Wait
from gateway.clearing.engine.runner import Engine
from gateway.clearing.sending.signing import Signing
from gateway.cli import worker
from gateway.cli.runtime import run_role
from gateway.networks.evm import calls

POINTS = BEFORE, BETWEEN, AFTER = "before the effect", "between effect and write", "after the write"


def sabotage(marks, point_of):
    perform, record, sign = Engine.perform, Engine.record, Signing.sign

    def crash_once(point, store_id, *place):
        if point_of.get(store_id) == point:
            with suppress(FileExistsError):
                (marks / " ".join([store_id, *place])).touch(exist_ok=False)
                os._exit(9)

    def crash_at(point, flow, result=None):
        if flow.state not in FINAL:
            has_waited = str(isinstance(result, Wait))
            crash_once(point, flow.store_id, flow.kind, flow.state, flow.id, has_waited)

    async def crashing_perform(engine, claim):
        crash_at(BEFORE, claim.flow)
        outcome = await perform(engine, claim)
        crash_at(BETWEEN, claim.flow, outcome.result)
        return outcome

    async def crashing_record(engine, unit, lane, outcomes, still_ours):
        await record(engine, unit, lane, outcomes, still_ours)
        await unit.commit()
        for outcome in outcomes:
            crash_at(AFTER, outcome.flow, outcome.result)

    async def crashing_sign(signing, unit, state, draft, sending):
        await sign(signing, unit, state, draft, sending)
        crash_once(BEFORE, sending.store_id, "signed", "uncommitted", sending.id)

    Engine.perform, Engine.record, Signing.sign = crashing_perform, crashing_record, crashing_sign


def main(config, database_url, marks, point_of):
    calls.load_libraries()
    sabotage(Path(marks), json.loads(point_of))
    running = 0
    while True:
        for _ in range(2 - running):
            if os.fork() == 0:
                run_role(Path(config), "worker", worker.work)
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
