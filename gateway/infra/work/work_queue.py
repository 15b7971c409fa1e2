"""The queue of leased, retried work.

A row exists while its work is unfinished. Claiming it moves `due_at` to the end of a short
lease, which the holder keeps renewing; if the holder dies, the row simply falls due again.
`scheduled_at` is when the retry schedule wants the next attempt. An attempt before that
is early, and does not use up the schedule. Times are the database's, so hosts need not agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID, uuid4

from msgspec import Struct

from gateway.infra.db.unit import Unit, Write, as_json

# Work that is due this soon anyway is not worth an early attempt.
IMMINENT_SECONDS = 1.5


class Claim(Struct):
    id: str
    failures: int
    early: bool


ClaimT = TypeVar("ClaimT", bound=Claim)


class Verdict(Struct):
    """What becomes of a claimed row."""

    id: str
    finished: bool = False
    failures: int = 0
    # None leaves the next attempt where the schedule had it.
    wait_seconds: float | None = None
    tried_early: bool = False


def finished(claim: Claim) -> Verdict:
    return Verdict(claim.id, finished=True)


def postponed(claim: Claim, seconds: float) -> Verdict:
    return Verdict(claim.id, failures=claim.failures, wait_seconds=seconds)


def failed(claim: Claim, retry_seconds: Sequence[float]) -> Verdict:
    if claim.early:
        return Verdict(claim.id, failures=claim.failures, tried_early=True)
    if claim.failures >= len(retry_seconds):
        return finished(claim)
    wait_seconds = retry_seconds[claim.failures]
    return Verdict(claim.id, failures=claim.failures + 1, wait_seconds=wait_seconds)


@dataclass
class Lease:
    """One holder's claim on some rows."""

    seconds: float
    token: UUID = field(default_factory=uuid4)
    held: set[str] = field(default_factory=set)

    async def renew(self, unit: Unit) -> None:
        await unit.execute(
            """
            UPDATE work
            SET due_at = now() + %(seconds)s * interval '1 second'
            WHERE id = ANY(%(ids)s) AND lease = %(lease)s
            """,
            lease=self.token,
            seconds=self.seconds,
            ids=list(self.held),
        )

    async def settle(self, unit: Unit, verdicts: Sequence[Verdict]) -> set[str]:
        """Applies the verdicts whose lease is still ours, and returns their ids."""
        settled = await unit.column(
            str,
            """
            WITH removed AS (
                DELETE FROM work
                WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(finished)s)))
                  AND lease = %(lease)s
                RETURNING id
            ),
            verdict AS (
                SELECT * FROM json_to_recordset(%(unfinished)s) AS given (
                    id text, failures int, wait_seconds float8, tried_early bool
                )
            ),
            rescheduled AS (
                UPDATE work
                SET lease = NULL,
                    failures = verdict.failures,
                    due_at = coalesce(now() + wait_seconds * interval '1 second', scheduled_at),
                    scheduled_at =
                        coalesce(now() + wait_seconds * interval '1 second', scheduled_at),
                    tried_early_at = CASE WHEN tried_early THEN now() ELSE tried_early_at END
                FROM verdict
                WHERE work.id = verdict.id AND work.id = ANY(ARRAY(SELECT id FROM verdict))
                  AND lease = %(lease)s
                RETURNING work.id
            )
            SELECT id FROM removed UNION ALL SELECT id FROM rescheduled
            """,
            lease=self.token,
            finished=as_json([verdict.id for verdict in verdicts if verdict.finished]),
            unfinished=as_json([verdict for verdict in verdicts if not verdict.finished]),
        )
        return set(settled)


@dataclass(frozen=True)
class Lane:
    """Work of one kind that shares a fate, such as one endpoint's deliveries."""

    kind: str
    name: str

    async def claim(
        self, unit: Unit, lease: Lease, count: int, shape: type[ClaimT], details: str
    ) -> list[ClaimT]:
        """`details` selects the fields of `shape`, from `claimed` and whatever it joins."""
        return await unit.rows_after(
            """
            claimed AS (
                UPDATE work
                SET lease = %(lease)s, due_at = now() + %(seconds)s * interval '1 second'
                WHERE id = ANY(ARRAY(
                    SELECT id FROM work
                    WHERE kind = %(kind)s AND lane = %(lane)s AND due_at <= now()
                      AND id <> ALL(string_to_array(%(held)s, ' '))
                    ORDER BY due_at
                    LIMIT %(count)s
                    FOR UPDATE SKIP LOCKED
                ))
                RETURNING id, failures, scheduled_at > now() AS early
            )
            """,
            shape,
            details,
            kind=self.kind,
            lane=self.name,
            lease=lease.token,
            seconds=lease.seconds,
            held=" ".join(lease.held),
            count=count,
        )

    async def hurry(self, unit: Unit, spacing_seconds: float, count: int | None = None) -> None:
        """Brings the oldest waiting rows forward, but no row more than once per spacing."""
        await unit.execute(
            """
            UPDATE work
            SET due_at = least(
                due_at, greatest(now(), tried_early_at + %(spacing)s * interval '1 second')
            )
            WHERE id = ANY(ARRAY(
                SELECT id FROM work
                WHERE kind = %(kind)s AND lane = %(lane)s AND lease IS NULL
                  AND scheduled_at > now() + %(imminent)s * interval '1 second'
                ORDER BY id
                LIMIT %(count)s
                FOR UPDATE SKIP LOCKED
            ))
            """,
            kind=self.kind,
            lane=self.name,
            spacing=spacing_seconds,
            imminent=IMMINENT_SECONDS,
            count=count,
        )
        unit.wakes.add(self.kind)


_ENQUEUE = Write(
    "new_work",
    """
    new_work AS (
        INSERT INTO work (kind, lane, id)
        SELECT kind, lane, id FROM json_populate_recordset(NULL::work, %(new_work)s)
    )
    """,
    shareable=True,
)


def enqueue(unit: Unit, kind: str, lanes: Mapping[str, str]) -> None:
    """Takes the lane of each new id."""
    unit.add(_ENQUEUE, *[{"kind": kind, "lane": lane, "id": id} for id, lane in lanes.items()])
    unit.wakes.add(kind)


async def run_now(unit: Unit, kind: str, lanes: Mapping[str, str]) -> None:
    """Starts finished work afresh, or adds an attempt to any that is waiting or under way."""
    if lanes:
        await unit.execute(
            """
            INSERT INTO work (kind, lane, id)
            SELECT %(kind)s, value, key FROM json_each_text(%(lanes)s) ORDER BY key
            ON CONFLICT (id) DO UPDATE
            SET due_at = least(work.due_at, now()), lease = NULL
            """,
            kind=kind,
            lanes=as_json(lanes),
        )
        unit.wakes.add(kind)


async def ensure(unit: Unit, kind: str, lanes: Mapping[str, str], *, hastens: bool) -> None:
    """Starts what is not queued, and may bring forward what waits. What is under way is left."""
    if lanes and await unit.execute(
        """
        INSERT INTO work (kind, lane, id)
        SELECT %(kind)s, value, key FROM json_each_text(%(lanes)s) ORDER BY key
        ON CONFLICT (id) DO UPDATE
        SET due_at = least(work.due_at, now()) WHERE work.lease IS NULL AND %(hastens)s
        """,
        kind=kind,
        lanes=as_json(lanes),
        hastens=hastens,
    ):
        unit.wakes.add(kind)


async def drop(unit: Unit, work_id: str) -> None:
    await unit.execute("DELETE FROM work WHERE id = %(id)s", id=work_id)


class LaneState(Struct):
    lane: str
    due: bool


async def lanes_with_work(unit: Unit, kind: str) -> list[LaneState]:
    """Hops from lane to lane along the index, so a long backlog costs no more than a short one."""
    return await unit.rows(
        LaneState,
        """
        WITH RECURSIVE first_due AS (
            (SELECT lane, due_at FROM work WHERE kind = %(kind)s ORDER BY lane, due_at LIMIT 1)
            UNION ALL
            SELECT following.* FROM first_due, LATERAL (
                SELECT lane, due_at FROM work
                WHERE kind = %(kind)s AND lane > first_due.lane
                ORDER BY lane, due_at
                LIMIT 1
            ) AS following
        )
        SELECT lane, due_at <= now() AS due FROM first_due
        """,
        kind=kind,
    )
