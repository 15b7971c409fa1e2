"""A store's decisions: one draft each, and the versions that were published from it."""

import re
import unicodedata
from datetime import datetime
from pathlib import Path
from xml.sax.saxutils import quoteattr

from msgspec import Struct

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.processes.decisions.dmn import read_definitions, read_model
from gateway.processes.decisions.logic_reading import DecisionProblem, name_of
from gateway.processes.decisions.model import Model
from gateway.processes.files.model_cache import KeptModels, fingerprint_of
from gateway.processes.files.safe_xml import xml_text

MAX_NAME_LENGTH = 100
# Shorter than an id, so that either can name a decision.
MAX_KEY_LENGTH = 40
MODELS_KEPT = 32

_SHOWN = """
    SELECT decision.id, store.livemode, decision.key, decision.name, revision,
           live_version AS version,
           draft_fingerprint IS DISTINCT FROM live.fingerprint AS draft_differs,
           experiment.id AS experiment_id, decision.created_at, updated_at
    FROM decision
    JOIN store ON store.id = decision.store_id
    LEFT JOIN decision_version AS live ON (live.decision_id, number) = (decision.id, live_version)
    LEFT JOIN experiment ON experiment.decision_id = decision.id AND adopted IS NULL
    WHERE decision.store_id = %(store_id)s
"""

_models = KeptModels(read_model, MODELS_KEPT)


class DecisionObject(Struct):
    id: str
    livemode: bool
    key: str
    name: str
    # Counts the saves of the draft.
    revision: int
    # The one in use.
    version: int | None
    draft_differs: bool
    # The one that is running.
    experiment_id: str | None
    created_at: datetime
    updated_at: datetime


class DecisionVersion(Struct):
    number: int
    fingerprint: str
    published_by: str
    published_at: datetime


def key_from(text: str) -> str:
    """Both `Payout risk` and `payout-risk` are payout_risk."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return re.sub(r"[^a-z0-9]+", "_", unaccented).strip("_")


async def create_decision(
    unit: Unit,
    store_id: str,
    name: str | None,
    key: str | None,
    source: str | bytes | None,
    now: datetime,
) -> DecisionObject:
    """Without a file the table is empty. The name defaults to the file's, the key to the name."""
    name = " ".join((name or "").split())
    if source is not None and not name:
        root = read_definitions(source)
        first, *others = root.findall("{*}decision") or [root]
        name = name_of(root if others else first)[:MAX_NAME_LENGTH]
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise Invalid("name", f"must have 1 to {MAX_NAME_LENGTH} printable characters")
    decision_id = new_id("dec", now)
    # A name in another alphabet gives no key.
    key = key_from(key or key_from(name)[:MAX_KEY_LENGTH] or f"table_{decision_id[-6:]}")
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise Invalid("key", f"needs 1 to {MAX_KEY_LENGTH} letters a to z, digits or underscores")
    if source is None:
        source = Path(__file__).with_name("blank.dmn").read_text().format(name=quoteattr(name))
    read_definitions(source)
    xml = xml_text(source)
    if not await unit.execute(
        """
        INSERT INTO decision
            (id, store_id, key, name, draft, draft_fingerprint, revision, created_at, updated_at)
        VALUES
            (%(id)s, %(store_id)s, %(key)s, %(name)s, %(xml)s, %(fingerprint)s, 1, %(now)s, %(now)s)
        ON CONFLICT (store_id, key) DO NOTHING
        """,
        id=decision_id,
        store_id=store_id,
        key=key,
        name=name,
        xml=xml,
        fingerprint=fingerprint_of(xml),
        now=now,
    ):
        raise Conflict("key_taken", f"key: there is already a decision named {key}")
    return await find_decision(unit, store_id, key)


async def find_decision(unit: Unit, store_id: str, id_or_key: str) -> DecisionObject:
    found = await unit.row(
        DecisionObject,
        f"{_SHOWN} AND (decision.id = %(id)s OR decision.key = %(id)s)",
        store_id=store_id,
        id=key_from(id_or_key),
    )
    if found is None:
        raise NotFound("decision")
    return found


async def lock_decision(
    unit: Unit, store_id: str, id_or_key: str, revision: int | None = None
) -> DecisionObject:
    """`revision` is that of the draft as the caller saw it."""
    await unit.lock(f"decisions of {store_id}")
    decision = await find_decision(unit, store_id, id_or_key)
    if revision not in (None, decision.revision):
        raise Conflict("stale_revision", "The draft has been changed since you opened it.")
    return decision


async def list_decisions(
    unit: Unit, store_id: str, after: str | None, limit: int
) -> list[DecisionObject]:
    return await unit.rows(
        DecisionObject,
        f"""
        {_SHOWN} AND decision.id < coalesce(%(after)s, '~')
        ORDER BY decision.id DESC LIMIT %(limit)s
        """,
        store_id=store_id,
        after=after,
        limit=limit,
    )


async def published_keys(unit: Unit, store_id: str) -> list[str]:
    return await unit.column(
        str,
        "SELECT key FROM decision WHERE store_id = %(id)s AND live_version > 0 ORDER BY key",
        id=store_id,
    )


async def versions_of(
    unit: Unit, decision: DecisionObject, before: int | None, limit: int
) -> list[DecisionVersion]:
    return await unit.rows(
        DecisionVersion,
        """
        SELECT number, fingerprint, published_by, published_at FROM decision_version
        WHERE decision_id = %(id)s AND (number < %(before)s::int) IS NOT false
        ORDER BY number DESC LIMIT %(limit)s
        """,
        before=before,
        id=decision.id,
        limit=limit,
    )


async def xml_of(unit: Unit, decision_id: str, version: int | None = None) -> str:
    """The draft's, without a version."""
    found = await unit.column(
        str,
        "SELECT draft FROM decision WHERE id = %(id)s"
        if version is None
        else "SELECT xml FROM decision_version WHERE decision_id = %(id)s AND number = %(number)s",
        id=decision_id,
        number=version,
    )
    if not found:
        raise NotFound("version")
    return found[0]


async def save_draft(
    unit: Unit,
    store_id: str,
    decision_id: str,
    source: str | bytes,
    revision: int | None,
    now: datetime,
) -> DecisionObject:
    """Any DMN file is kept, even one that cannot be published yet."""
    await find_decision(unit, store_id, decision_id)
    read_definitions(source)
    xml = xml_text(source)
    await _models.read(unit, xml)
    decision = await lock_decision(unit, store_id, decision_id, revision)
    await unit.execute(
        """
        UPDATE decision
        SET draft = %(xml)s, draft_fingerprint = %(fingerprint)s, revision = revision + 1,
            updated_at = %(now)s
        WHERE id = %(id)s AND draft_fingerprint <> %(fingerprint)s
        """,
        id=decision.id,
        xml=xml,
        fingerprint=fingerprint_of(xml),
        now=now,
    )
    return await find_decision(unit, store_id, decision.id)


async def delete_decision(unit: Unit, store_id: str, decision_id: str) -> DecisionObject:
    decision = await lock_decision(unit, store_id, decision_id)
    if decision.version:
        raise Conflict("was_published", "A decision that has been published stays on record.")
    await unit.execute("DELETE FROM decision WHERE id = %(id)s", id=decision.id)
    return decision


async def problems_of(unit: Unit, xml: str) -> list[DecisionProblem]:
    model = await _models.read(unit, xml)
    return [] if isinstance(model, Model) else model


async def model_of(unit: Unit, xml: str) -> Model:
    model = await _models.read(unit, xml)
    if isinstance(model, Model):
        return model
    causes = "; ".join(f"{each.name}: {each.why}" for each in model)
    raise Invalid("xml", f"cannot run. {causes}", "cannot_run")


async def published_model(unit: Unit, decision_id: str, version: int, fingerprint: str) -> Model:
    if isinstance(model := _models.find(fingerprint), Model):
        return model
    return await model_of(unit, await xml_of(unit, decision_id, version))


async def add_version(unit: Unit, decision: DecisionObject, who: str, now: datetime) -> int:
    """Makes the draft the next version. The caller holds the lock."""
    await model_of(unit, await xml_of(unit, decision.id))
    (number,) = await unit.column(
        int,
        """
        INSERT INTO decision_version
            (decision_id, number, xml, fingerprint, published_by, published_at)
        SELECT id, 1 + (SELECT count(*) FROM decision_version WHERE decision_id = %(id)s),
               draft, draft_fingerprint, %(who)s, %(now)s
        FROM decision WHERE id = %(id)s
        RETURNING number
        """,
        id=decision.id,
        who=who,
        now=now,
    )
    return number


async def use_version(unit: Unit, decision_id: str, version: int, now: datetime) -> None:
    await unit.execute(
        "UPDATE decision SET live_version = %(version)s, updated_at = %(now)s WHERE id = %(id)s",
        id=decision_id,
        version=version,
        now=now,
    )


def refuse_during_experiment(decision: DecisionObject) -> None:
    if decision.experiment_id:
        raise Conflict("experiment_running", "An experiment is running. Adopt one variant first.")


async def publish(
    unit: Unit, store_id: str, decision_id: str, who: str, revision: int | None, now: datetime
) -> DecisionObject:
    """A draft that equals the version in use makes no new one."""
    drafted = await find_decision(unit, store_id, decision_id)
    await _models.read(unit, await xml_of(unit, drafted.id))
    decision = await lock_decision(unit, store_id, decision_id, revision)
    refuse_during_experiment(decision)
    if decision.draft_differs:
        await use_version(unit, decision.id, await add_version(unit, decision, who, now), now)
    return await find_decision(unit, store_id, decision.id)


async def install(
    unit: Unit, store_id: str, key: str, source: str | bytes, who: str, now: datetime
) -> None:
    """Publishes a template's table, unless the store has its own under that key."""
    try:
        await lock_decision(unit, store_id, key)
    except NotFound:
        await create_decision(unit, store_id, None, key, source, now)
        await publish(unit, store_id, key, who, None, now)
