"""Evaluates a published decision, and keeps the record of it."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit, Write, as_json
from gateway.processes.decisions import feel
from gateway.processes.decisions.catalog import key_from, published_model
from gateway.processes.decisions.model import Hit

Variant = Literal["A", "B"]

# It is in an index, whose entries PostgreSQL limits.
SUMMARY_LENGTH = 200

_INSERT = Write(
    "evaluations",
    """
    new_evaluation AS (
        INSERT INTO evaluation
        SELECT * FROM json_populate_recordset(NULL::evaluation, %(evaluations)s)
    )
    """,
    shareable=True,
)


class Evaluation(Struct):
    id: str
    decision_id: str
    decision_version: int
    experiment_id: str | None
    variant: Variant | None
    subject: str | None
    instance_id: str | None
    # FEEL values.
    inputs: Any
    result: Any
    hits: list[Hit]
    error: str | None
    # What came of it, if the merchant has reported that.
    outcome: str | None
    created_at: datetime


class _Candidate(Struct):
    asked_as: str
    decision_id: str
    number: int
    fingerprint: str
    experiment_id: str | None
    version_b: int | None
    percent_b: int


def variant_for(experiment_id: str, subject: str, percent_b: int) -> Variant:
    """The same subject always gets the same variant, and each experiment splits afresh."""
    digest = hashlib.sha256(f"{experiment_id}:{subject}".encode()).digest()
    return "B" if int.from_bytes(digest[:8]) % 100 < percent_b else "A"


async def evaluate(
    unit: Unit,
    store_id: str,
    key: str,
    variables: feel.Variables,
    now: datetime,
    *,
    idempotency_key: str | None = None,
    split_key: str | None = None,
    instance_id: str | None = None,
) -> Evaluation:
    """A repeat under `idempotency_key` gets the first result, whatever was published since.

    Call it before any other change: the record of a failure is committed before it is raised.
    """
    if idempotency_key and (first := await _made_with_key(unit, store_id, idempotency_key)):
        return first
    subject = (split_key or "").replace("\0", "").strip() or None
    chosen, variant = await _choose(unit, store_id, key, subject, variables)
    model = await published_model(unit, chosen.decision_id, chosen.number, chosen.fingerprint)
    evaluation = Evaluation(
        id=new_id("evl", now),
        decision_id=chosen.decision_id,
        decision_version=chosen.number,
        experiment_id=chosen.experiment_id,
        variant=variant,
        subject=subject,
        instance_id=instance_id,
        inputs=model.read_from(variables),
        result=None,
        hits=[],
        error=None,
        outcome=None,
        created_at=now,
    )
    try:
        evaluation.result, evaluation.hits = model.decide(evaluation.inputs, now)
    except feel.FeelError as error:
        evaluation.error = error.detail.replace("\0", "")
    stored = {
        **asdict(evaluation),
        "store_id": store_id,
        "inputs": feel.dumps(evaluation.inputs),
        "result": feel.dumps(evaluation.result),
    }
    if evaluation.error:
        unit.add(_INSERT, stored)
        await unit.commit()
        raise Invalid("inputs", evaluation.error, "evaluation_failed")
    summary = feel.literal(evaluation.result)[:SUMMARY_LENGTH]
    unit.add(_INSERT, {**stored, "summary": summary, "idempotency_key": idempotency_key})
    return evaluation


async def _candidates_of(unit: Unit, names: Sequence[str]) -> dict[str, list[_Candidate]]:
    """A name is a store's id, a space, and a decision's id or key. The version in use is first."""
    candidates = await unit.rows(
        _Candidate,
        """
        SELECT asked_as, decision.id AS decision_id, coalesce(number, 0) AS number,
               coalesce(fingerprint, '') AS fingerprint, experiment.id AS experiment_id,
               version_b, coalesce(percent_b, 0) AS percent_b
        FROM json_array_elements_text(%(names)s) AS asked_as
        CROSS JOIN LATERAL (
            SELECT id, live_version FROM decision
            WHERE store_id = split_part(asked_as, ' ', 1)
              AND split_part(asked_as, ' ', 2) IN (id, key)
            OFFSET 0
        ) AS decision
        LEFT JOIN experiment ON experiment.decision_id = decision.id AND adopted IS NULL
        LEFT JOIN decision_version AS version
            ON version.decision_id = decision.id AND number IN (live_version, version_b)
        ORDER BY number = version_b
        """,
        names=as_json(names),
    )
    by_name: dict[str, list[_Candidate]] = {}
    for candidate in candidates:
        by_name.setdefault(candidate.asked_as, []).append(candidate)
    return by_name


async def _choose(
    unit: Unit, store_id: str, key: str, subject: str | None, variables: feel.Variables
) -> tuple[_Candidate, Variant | None]:
    candidates = await unit.read_shared(_candidates_of, f"{store_id} {key_from(key)}")
    if not candidates:
        raise NotFound("decision")
    live = candidates[0]
    if not live.number:
        raise Conflict("not_published", "This decision has not been published.")
    if live.experiment_id is None:
        return live, None
    subject = subject or feel.dumps(dict(sorted(variables.items())))
    variant = variant_for(live.experiment_id, subject, live.percent_b)
    return candidates[variant == "B"], variant


def loaded(stored: Evaluation) -> Evaluation:
    stored.inputs, stored.result = feel.loads(stored.inputs), feel.loads(stored.result)
    return stored


async def _made_with_key(unit: Unit, store_id: str, key: str) -> Evaluation | None:
    sql = """
        SELECT {fields} FROM evaluation
        WHERE store_id = %(store_id)s AND idempotency_key = %(key)s
    """
    found = await unit.row(Evaluation, sql, store_id=store_id, key=key)
    return found and loaded(found)


async def find_evaluation(unit: Unit, store_id: str, evaluation_id: str) -> Evaluation:
    sql = "SELECT {fields} FROM evaluation WHERE store_id = %(store_id)s AND id = %(id)s"
    if found := await unit.row(Evaluation, sql, store_id=store_id, id=evaluation_id):
        return loaded(found)
    raise NotFound("evaluation")


async def report_outcome(unit: Unit, store_id: str, evaluation_id: str, outcome: str) -> Evaluation:
    await unit.execute(
        "UPDATE evaluation SET outcome = %(outcome)s WHERE id = %(id)s AND store_id = %(store_id)s",
        outcome=" ".join(outcome.lower().split()),
        id=evaluation_id,
        store_id=store_id,
    )
    return await find_evaluation(unit, store_id, evaluation_id)
