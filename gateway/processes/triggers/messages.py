"""Messages from a store's own programs. Each starts one instance, or reaches one that waits.

All that has to do with one name and key happens under a lock of its own. An instance does not
take that lock to begin waiting: it marks its wait as fresh, and the worker looks for what came
early. So whichever of the two commits second, they meet.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from gateway.core.errors import Conflict, Invalid
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, as_json
from gateway.processes.decisions import feel
from gateway.processes.diagrams.element_settings import message_name
from gateway.processes.engine.variables import as_variables
from gateway.processes.engine.versions import load_version
from gateway.processes.instances import saving
from gateway.processes.instances.isolation import contained
from gateway.processes.instances.service import require_switch
from gateway.processes.setup.authority import Actor
from gateway.stores.authority import workers_of

BATCH = 50
MAX_KEPT = 10_000


@dataclass(frozen=True)
class Sending:
    name: str
    correlation_key: str | None
    variables: Mapping[str, object]
    # The sender's own, by which a repeat is known.
    message_id: str | None
    keep_for: timedelta


class Address(Struct, frozen=True):
    store_id: str
    name: str
    correlation_key: str | None

    @property
    def parameters(self) -> dict[str, str | None]:
        return {"store": self.store_id, "name": self.name, "key": self.correlation_key}


class _Message(Struct):
    id: str
    store_id: str
    name: str
    correlation_key: str | None
    message_id: str | None
    variables: str
    sender_id: str
    sent_by: str
    created_at: datetime
    expires_at: datetime
    status: str = "waiting"


class _Taker(Struct):
    kind: str
    definition_id: str
    latest_version: int


class _Pair(Struct):
    message: _Message
    instance_id: str
    visit: int
    element: str


async def send(unit: Unit, store_id: str, sending: Sending, sender: Actor, now: datetime) -> str:
    """Returns the message's id, which for a repeat is that of the first."""
    await require_switch(unit, store_id)
    address = Address(store_id, message_name(sending.name), sending.correlation_key)
    message = _Message(
        new_id("msg", now),
        store_id,
        address.name,
        address.correlation_key,
        sending.message_id,
        feel.dumps(as_variables(sending.variables)),
        sender.id,
        sender.name,
        now,
        now + sending.keep_for,
    )
    if address.correlation_key:
        await _lock(unit, address)
    if first_id := await _first_of(unit, message):
        return first_id
    takers = await _takers_of(unit, address)
    sql = """
        INSERT INTO process_message
        SELECT * FROM json_populate_record(NULL::process_message, %(message)s)
    """
    await unit.execute(sql, message=as_json(message))
    if message.id in await _match(unit, address, now):
        return message.id
    starter = takers.get("start")
    if starter and not await _is_expected(unit, address, "wait" in takers):
        await _start(unit, message, starter, now)
    else:
        await _require_room(unit, store_id, now)
    return message.id


async def deliver_early(unit: Unit, address: Address, now: datetime) -> None:
    """For the worker, where a wait is fresh."""
    await _lock(unit, address)
    await _match(unit, address, now)
    await unit.execute(
        """
        UPDATE process_message_wait AS wait SET is_fresh = false
        WHERE (store_id, name, correlation_key) = (%(store)s, %(name)s, %(key)s)
          AND is_fresh AND NOT EXISTS (
              SELECT FROM process_message
              WHERE (store_id, name, correlation_key) = (%(store)s, %(name)s, %(key)s)
                AND status = 'waiting' AND expires_at >= %(now)s
          )
        """,
        **address.parameters,
        now=now,
    )


async def _lock(unit: Unit, address: Address) -> None:
    await unit.lock(f"message {as_json(address)}")


async def _first_of(unit: Unit, message: _Message) -> str | None:
    if message.message_id is None:
        return None
    sql = """
        SELECT {fields} FROM process_message
        WHERE store_id = %(store_id)s AND message_id = %(message_id)s
    """
    first = await unit.row(_Message, sql, store_id=message.store_id, message_id=message.message_id)
    if first and _content(first) != _content(message):
        raise Conflict("message_id_reused", f"message_id: {first.id} has it, with other content.")
    return first.id if first else None


def _content(message: _Message) -> object:
    return message.name, message.correlation_key, feel.loads(message.variables)


async def _takers_of(unit: Unit, address: Address) -> dict[str, _Taker]:
    """By their kinds. A message that none can take is refused, and not kept in vain."""
    sql = """
        SELECT {fields} FROM process_name AS taker
        JOIN process_definition ON id = definition_id
        WHERE taker.store_id = %(store_id)s AND taker.name = %(name)s AND kind <> 'key'
    """
    found = await unit.rows(_Taker, sql, store_id=address.store_id, name=address.name)
    takers = {each.kind: each for each in found}
    if not takers:
        why = "no published process starts on it or waits for it"
        raise Invalid("name", why, "unknown_message")
    if address.correlation_key is None and "start" not in takers:
        raise Invalid("correlation_key", "is needed, as no process starts on this message")
    return takers


async def _match(unit: Unit, address: Address, now: datetime) -> list[str]:
    """The oldest message goes to the oldest instance. Returns the ids of those delivered."""
    delivered: list[str] = []
    for _ in range(BATCH if address.correlation_key else 0):
        pair = await unit.row(
            _Pair,
            """
            SELECT {fields}
            FROM (
                SELECT instance_id, visit, element FROM process_message_wait
                WHERE (store_id, name, correlation_key) = (%(store)s, %(name)s, %(key)s)
                  AND NOT is_held
                ORDER BY instance_id, visit
                LIMIT 1
            ) AS wait, (
                SELECT message FROM process_message AS message
                WHERE (store_id, name, correlation_key) = (%(store)s, %(name)s, %(key)s)
                  AND status = 'waiting' AND expires_at >= %(now)s
                ORDER BY id
                LIMIT 1
            ) AS oldest
            """,
            **address.parameters,
            now=now,
        )
        if pair is None:
            break
        what = f"deliver a message to the instance {pair.instance_id}"
        async with contained(unit, address.store_id, what, now, pair.instance_id):
            if await _deliver(unit, pair, now):
                delivered.append(pair.message.id)
    return delivered


async def _deliver(unit: Unit, pair: _Pair, now: datetime) -> bool:
    message = pair.message
    if message.created_at != now and message.sender_id not in await workers_of(
        unit, message.store_id
    ):
        await _close(unit, message, "forbidden", None, None, now)
        return False
    instance, version = await saving.lock_instance(unit, message.store_id, pair.instance_id)
    # It may have gone on, or been suspended, just before the lock.
    sql = """
        SELECT FROM process_message_wait
        WHERE (instance_id, visit, element) = (%(id)s, %(visit)s, %(element)s)
          AND correlation_key = %(key)s AND NOT is_held
    """
    key = message.correlation_key
    if not await unit.execute(sql, id=instance.id, visit=pair.visit, element=pair.element, key=key):
        return False
    saving.note_in_history(unit, instance, _note(message), now)
    run, variables = version.run(instance, now), feel.loads(message.variables)
    if version.model.nodes[pair.element].attached_to:
        move = run.receive(pair.visit, {"element": pair.element, "variables": variables})
    else:
        move = run.complete(pair.visit, variables)
    await saving.store_move(unit, instance, version, move, now)
    await _close(unit, message, "delivered", instance.id, pair.element, now)
    return True


async def _is_expected(unit: Unit, address: Address, can_be_awaited: bool) -> bool:
    """True if an instance has this key already, so that the message must not start another."""
    if address.correlation_key is None:
        return False
    for instance_id in await unit.column(
        str,
        """
        SELECT instance_id
        FROM (
            SELECT store_id, name, correlation_key, instance_id FROM process_message_wait
            UNION ALL
            SELECT store_id, name, correlation_key, instance_id FROM process_message
            WHERE status = 'started'
        ) AS holder
        WHERE (store_id, name, correlation_key) = (%(store)s, %(name)s, %(key)s)
          AND (SELECT ended_at IS NULL FROM process_instance WHERE id = holder.instance_id)
        LIMIT 1
        """,
        **address.parameters,
    ):
        if not can_be_awaited:
            why = f"correlation_key: it has started {instance_id}, which has not ended."
            raise Conflict("already_started", why)
        return True
    return False


async def _start(unit: Unit, message: _Message, taker: _Taker, now: datetime) -> None:
    version = await load_version(unit, taker.definition_id, taker.latest_version)
    variables = feel.loads(message.variables) | {"correlation_key": message.correlation_key}
    instance = saving.new_instance(version, variables, message.sender_id, message.sent_by, now)
    saving.note_in_history(unit, instance, _note(message), now)
    await saving.begin(unit, instance, version, now)
    await unit.flush()
    await _close(unit, message, "started", instance.id, version.model.start.id, now)


def _note(message: _Message) -> str:
    return f'Message "{message.name}" from {message.sent_by}'


async def _close(
    unit: Unit,
    message: _Message,
    status: str,
    instance_id: str | None,
    element: str | None,
    now: datetime,
) -> None:
    sql = """
        UPDATE process_message
        SET (status, instance_id, element, delivered_at)
          = (%(status)s, %(instance_id)s, %(element)s, %(at)s)
        WHERE id = %(id)s
    """
    at = now if instance_id else None
    await unit.execute(
        sql, id=message.id, status=status, instance_id=instance_id, element=element, at=at
    )


async def _require_room(unit: Unit, store_id: str, now: datetime) -> None:
    sql = """
        SELECT count(*) FROM process_message
        WHERE store_id = %(id)s AND status = 'waiting' AND expires_at > %(now)s
    """
    (kept,) = await unit.column(int, sql, id=store_id, now=now)
    if kept > MAX_KEPT:
        raise Conflict("too_many_messages", f"{MAX_KEPT:,} messages wait for an instance already.")
