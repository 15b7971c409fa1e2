"""Where a version's instances spend their time, and where they are now."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.infra.db.database import Unit
from gateway.processes.engine.versions import load_version

SAMPLE = 1000


class ElementFigures(Struct):
    element: str
    visits: Annotated[int, Meta(description="Those that have ended, in the sample.")]
    failures: int
    total_ms: int
    median_ms: int
    longest_ms: int
    waiting: Annotated[int, Meta(description="Tokens that are here now, of all instances.")]
    waiting_since: datetime | None
    name: str = ""


class Analytics(Struct):
    version: int
    sample: Annotated[int, Meta(description=f"The newest instances, {SAMPLE} at most.")]
    completed: int
    failed: int
    median_ms: Annotated[int | None, Meta(description="From start to completion.")]
    elements: Annotated[list[ElementFigures], Meta(description="The most time first.")]


async def analyse(unit: Unit, definition_id: str, version: int) -> Analytics:
    (figures,) = await unit.rows_after(
        """
        sampled AS MATERIALIZED (
            SELECT id, status, extract(epoch FROM ended_at - created_at) * 1000 AS ms
            FROM process_instance
            WHERE definition_id = %(id)s AND number = %(version)s
            ORDER BY id DESC
            LIMIT %(sample)s
        ),
        spent AS (
            SELECT element, count(*) AS visits,
                   count(*) FILTER (WHERE outcome = 'failed') AS failures,
                   sum(stay.ms)::bigint AS total_ms, max(stay.ms)::bigint AS longest_ms,
                   percentile_disc(0.5) WITHIN GROUP (ORDER BY stay.ms)::bigint AS median_ms
            FROM sampled, LATERAL (
                SELECT element, outcome, extract(epoch FROM left_at - entered_at) * 1000 AS ms
                FROM process_visit
                WHERE instance_id = sampled.id AND outcome IS NOT NULL
                OFFSET 0
            ) AS stay
            GROUP BY element
        ),
        stuck AS (
            SELECT element, count(*) AS waiting, min(entered_at) AS waiting_since
            FROM process_visit
            WHERE definition_id = %(id)s AND version_number = %(version)s AND left_at IS NULL
            GROUP BY element
        ),
        each_element AS (
            SELECT element, waiting_since, coalesce(waiting, 0) AS waiting,
                   coalesce(visits, 0) AS visits, coalesce(failures, 0) AS failures,
                   coalesce(total_ms, 0) AS total_ms, coalesce(median_ms, 0) AS median_ms,
                   coalesce(longest_ms, 0) AS longest_ms
            FROM spent FULL JOIN stuck USING (element)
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
        version=version,
        sample=SAMPLE,
    )
    nodes = (await load_version(unit, definition_id, version)).model.nodes
    for each in figures.elements:
        each.name = nodes[each.element].name
    return figures
