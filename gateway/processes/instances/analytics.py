"""How the visits to each element of a version have ended, and where the time went.

The counts are of every visit that is still kept. One belongs to the version on which it ended, or
on which it waits, so an instance that was moved counts partly for each.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.infra.db.unit import Unit
from gateway.processes.engine.versions import load_version

SAMPLE = 1000

# The visits to steps that have no attempt left. They are open, but failed until someone retries.
STOPPED = """
    SELECT DISTINCT instance_id, visit AS number
    FROM failure JOIN process_task AS task ON task.id = flow_id
    WHERE failure.store_id = %(store_id)s AND failure.status IN ('open', 'closed')
      AND task.kind = 'automated' AND task.ended_at IS NULL
      AND NOT EXISTS (SELECT FROM work WHERE id = flow_id)
"""


class ElementFigures(Struct):
    element: str
    visits: Annotated[int, Meta(description="The sum of the next four.")]
    completed: int
    failed: Annotated[int, Meta(description="Also those rejected, or now in Failure review.")]
    withdrawn: Annotated[int, Meta(description="Cancelled, skipped, or cut short by another.")]
    waiting: int
    failures: Annotated[int, Meta(description="Those of the failed ones that have ended.")]
    waiting_since: datetime | None
    total_ms: Annotated[int, Meta(description="Times are of the sample's visits that have ended.")]
    median_ms: int
    longest_ms: int
    name: str = ""


class Analytics(Struct):
    version: int
    sample: Annotated[int, Meta(description=f"The newest instances, {SAMPLE} at most.")]
    completed: Annotated[int, Meta(description="Of the sample.")]
    failed: Annotated[int, Meta(description="Of the sample.")]
    median_ms: Annotated[int | None, Meta(description="From start to completion.")]
    elements: Annotated[list[ElementFigures], Meta(description="The most time first.")]


async def analyse(unit: Unit, definition_id: str, number: int) -> Analytics:
    """In one statement, so that a visit that ends meanwhile counts once."""
    version = await load_version(unit, definition_id, number)
    (figures,) = await unit.rows_after(
        f"""
        sampled AS MATERIALIZED (
            SELECT id, status, extract(epoch FROM ended_at - created_at) * 1000 AS ms
            FROM process_instance
            WHERE definition_id = %(id)s AND number = %(version)s
            ORDER BY id DESC
            LIMIT %(sample)s
        ),
        spent AS (
            SELECT element, sum(stay.ms)::bigint AS total_ms, max(stay.ms)::bigint AS longest_ms,
                   percentile_disc(0.5) WITHIN GROUP (ORDER BY stay.ms)::bigint AS median_ms
            FROM sampled, LATERAL (
                SELECT element, version_number,
                       extract(epoch FROM left_at - entered_at) * 1000 AS ms
                FROM process_visit
                WHERE instance_id = sampled.id AND outcome IS NOT NULL
                OFFSET 0
            ) AS stay
            WHERE version_number = %(version)s
            GROUP BY element
        ),
        counted AS (
            SELECT element, outcome, count(*) AS count, NULL::timestamptz AS since
            FROM process_visit
            WHERE definition_id = %(id)s AND version_number = %(version)s AND outcome IS NOT NULL
            GROUP BY element, outcome
            UNION ALL
            SELECT element, 'open', count(*), min(entered_at)
            FROM process_visit
            WHERE definition_id = %(id)s AND version_number = %(version)s AND left_at IS NULL
            GROUP BY element
            UNION ALL
            SELECT element, 'stopped', count(*), NULL
            FROM ({STOPPED}) AS stopped JOIN process_visit USING (instance_id, number)
            WHERE definition_id = %(id)s AND version_number = %(version)s
            GROUP BY element
        ),
        tally AS (
            SELECT element, min(since) AS since,
                   sum(count) FILTER (WHERE outcome <> 'stopped') AS visits,
                   coalesce(sum(count) FILTER (WHERE outcome IN ('done', 'joined')), 0) AS done,
                   coalesce(sum(count) FILTER (WHERE outcome = 'failed'), 0) AS failures,
                   coalesce(sum(count) FILTER (WHERE outcome = 'withdrawn'), 0) AS withdrawn,
                   coalesce(sum(count) FILTER (WHERE outcome = 'open'), 0) AS open,
                   coalesce(sum(count) FILTER (WHERE outcome = 'stopped'), 0) AS stopped
            FROM counted
            GROUP BY element
        ),
        each_element AS (
            SELECT element, visits, done AS completed, failures, withdrawn,
                   failures + stopped AS failed, open - stopped AS waiting,
                   CASE WHEN open > stopped THEN since END AS waiting_since,
                   coalesce(total_ms, 0) AS total_ms, coalesce(median_ms, 0) AS median_ms,
                   coalesce(longest_ms, 0) AS longest_ms
            FROM tally LEFT JOIN spent USING (element)
        )
        """,
        Analytics,
        """
        SELECT %(version)s AS version, count(*) AS sample,
               count(*) FILTER (WHERE status = 'completed') AS completed,
               count(*) FILTER (WHERE status = 'failed') AS failed,
               (
                   percentile_disc(0.5) WITHIN GROUP (ORDER BY ms)
                   FILTER (WHERE status = 'completed')
               )::bigint AS median_ms,
               ARRAY(
                   SELECT to_json(each_element) FROM each_element ORDER BY total_ms DESC, element
               ) AS elements
        FROM sampled
        """,
        id=definition_id,
        store_id=version.store_id,
        version=number,
        sample=SAMPLE,
    )
    for each in figures.elements:
        each.name = version.model.nodes[each.element].name
    return figures
