"""Which members may download a task's files, which can be identity documents."""

from collections.abc import Sequence

from gateway.infra.db.unit import Unit
from gateway.processes.documents.storage import FileObject
from gateway.processes.setup.authority import Actor
from gateway.processes.setup.teams import OPERATORS, teams_of
from gateway.stores.authority import workers_of

REFUSAL = "This file is for the owners, and for those who may do or have done a task that needs it."


async def downloadable(
    unit: Unit, store_id: str, actor: Actor, files: Sequence[FileObject]
) -> set[str]:
    """The ids of those under whose first caller the actor may complete a task now, or has had one.

    A case's task stands alone, as any operator can add one to a case.
    """
    worker = (await workers_of(unit, store_id)).get(actor.id) if files else None
    if worker is None:
        return set()
    if worker.role == "owner":
        return {file.id for file in files}
    teams = [each.name for each in await teams_of(unit, store_id) if actor.id in each.member_ids]
    task_ids = await unit.column(
        str,
        """
        SELECT task.id
        FROM process_task AS task
        LEFT JOIN LATERAL (
            SELECT coalesce(root_id, id) AS id FROM process_instance WHERE id = task.instance_id
        ) AS root ON true
        WHERE task.id = ANY(%(ids)s::text[]) AND EXISTS (
            SELECT FROM process_task AS mine
            WHERE (mine.id = task.id OR mine.instance_id = ANY(ARRAY(
                SELECT id FROM process_instance WHERE id = root.id OR root_id = root.id
            ))) AND mine.kind = 'human' AND CASE mine.status
                WHEN 'open' THEN mine.team = ANY(%(teams)s::text[])
                    AND coalesce(mine.assignee_id, %(me)s) = %(me)s
                ELSE mine.assignee_id = %(me)s
            END
        )
        """,
        ids=list({file.task_id for file in files}),
        teams=[OPERATORS, *teams],
        me=actor.id,
    )
    return {file.id for file in files if file.task_id in task_ids or file.added_by == actor.name}
