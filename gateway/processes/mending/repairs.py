"""Stores what was done to a batch of instances, in a fixed handful of statements."""

from datetime import datetime

from gateway.flows import failures, flows
from gateway.flows.retry_policy import Policy
from gateway.infra.db.unit import Unit, Write, as_json
from gateway.processes.decisions import feel
from gateway.processes.instances import joins, saving, waits
from gateway.processes.instances.tasks import LogEntry
from gateway.processes.mending.changes import Changes
from gateway.processes.mending.records import Record
from gateway.processes.setup.authority import Actor

_RESTATED_STEP = Write(
    "restated_steps",
    """
    restated AS (SELECT * FROM json_populate_recordset(NULL::process_task, %(restated_steps)s)),
    restated_step AS (
        UPDATE process_task AS task SET name = restated.name, arguments = restated.arguments
        FROM restated
        WHERE task.id = restated.id AND task.id = ANY(ARRAY(SELECT id FROM restated))
    )
    """,
)


class Repairs:
    """The caller holds the instances, and flushes nothing before `store`."""

    def __init__(self, unit: Unit, actor: Actor, now: datetime) -> None:
        self._unit, self._actor, self._now = unit, actor, now
        self._records: dict[str, Record] = {}
        self._retired: list[dict[str, object]] = []
        self._dropped_timers: list[dict[str, str]] = []
        self._policies: dict[str, Policy] = {}
        self._to_run_again: dict[str, bool] = {}

    def note(self, record: Record, what: str, detail: str | None = None) -> None:
        note = f"{what} by {self._actor.name}" + (f": {detail}" if detail else "")
        saving.note_in_history(self._unit, record.instance, note, self._now)
        self._records[record.instance.id] = record

    def take_part(self, record: Record) -> None:
        """Its money steps need the actor's authority too, who then cannot approve their payouts."""
        instance = record.instance
        instance.menders = list(dict.fromkeys([*instance.menders, self._actor]))
        instance.relieved_ids = [each for each in instance.relieved_ids if each != self._actor.id]

    def run_again(self, step_id: str, is_a_retry: bool = True) -> None:
        """A retry, like one from Failure review, sends a mail that may have gone already."""
        self._to_run_again[step_id] = is_a_retry

    def retire(self, record: Record, visit: int) -> None:
        """Frees the visit for another task. The old one is filed under a note of its own."""
        task = record.tasks.pop(visit)
        self.note(record, f'"{task.name}" was set anew')
        log = [*task.log, LogEntry(self._now, self._actor.name, "had it set anew")]
        self._retired.append({"id": task.id, "visit": record.instance.visits, "log": log})

    async def apply(self, record: Record, changes: Changes) -> None:
        unit, instance = self._unit, record.instance
        is_held = instance.status == "suspended"
        for task, visit in changes.steps:
            task.name, task.arguments = visit.node.name, feel.dumps(visit.arguments)
            unit.add(
                _RESTATED_STEP, {"id": task.id, "name": task.name, "arguments": task.arguments}
            )
            self._policies[task.id] = waits.policy_of(visit.node.settings)
            if task.status == "open":
                self.run_again(task.id, is_a_retry=task.step != "mail")
        for task, visit in changes.questions:
            self.retire(record, visit.number)
            # A failed instance asks once it is retried.
            if task.status == "open":
                waits.open_wait(
                    unit,
                    record.version,
                    instance.id,
                    instance.reference_id,
                    visit,
                    is_held,
                    self._now,
                )
        self._dropped_timers += [
            {"instance_id": instance.id, "element": each} for each in changes.dropped_timers
        ]
        await saving.add_timers(unit, instance, record.version, changes.timers)
        if changes.message_waits is not None:
            sql = "DELETE FROM process_message_wait WHERE instance_id = %(id)s"
            await unit.execute(sql, id=instance.id)
            is_idle = instance.status != "running"
            joins.listen(unit, record.version, instance.id, changes.message_waits, is_idle)

    async def store(self) -> None:
        unit = self._unit
        if self._retired or self._dropped_timers:
            await self._make_room()
        await saving.store_instance(unit, *(each.instance for each in self._records.values()))
        await flows.set_policies(unit, self._policies)
        await flows.count_retry(
            unit, *(each for each, counts in self._to_run_again.items() if counts)
        )
        await failures.run_again(unit, list(self._to_run_again), self._actor.name)
        # Any flow of theirs finds its task withdrawn, and ends.
        await flows.wake(unit, [str(each["id"]) for each in self._retired])

    async def _make_room(self) -> None:
        await self._unit.execute(
            """
            WITH retired AS (SELECT * FROM json_populate_recordset(NULL::process_task, %(tasks)s)),
            dropped AS (SELECT * FROM json_populate_recordset(NULL::process_timer, %(timers)s)),
            dropped_timer AS (
                DELETE FROM process_timer AS timer USING dropped
                WHERE timer.instance_id = dropped.instance_id AND timer.element = dropped.element
                  AND timer.instance_id = ANY(ARRAY(SELECT instance_id FROM dropped))
            )
            UPDATE process_task AS task
            SET visit = retired.visit, log = retired.log,
                ended_at = coalesce(task.ended_at, %(now)s),
                status = CASE task.status WHEN 'open' THEN 'withdrawn' ELSE task.status END
            FROM retired
            WHERE task.id = retired.id AND task.id = ANY(ARRAY(SELECT id FROM retired))
            """,
            tasks=as_json(self._retired),
            timers=as_json(self._dropped_timers),
            now=self._now,
        )
