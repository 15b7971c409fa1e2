"""Two versions of a decision run side by side, until one is adopted."""

from collections import defaultdict
from datetime import datetime

from msgspec import Struct

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import catalog
from gateway.processes.decisions.evaluations import Variant

# Rarer results and outcomes are in the totals alone.
TALLIES_SHOWN = 20


class Experiment(Struct):
    id: str
    decision_id: str
    version_a: int
    version_b: int
    percent_b: int
    started_by: str
    started_at: datetime
    adopted: Variant | None
    adopted_by: str | None
    adopted_at: datetime | None


class Tally(Struct):
    """How many evaluations of each variant had this value."""

    value: str
    a: int
    b: int


class _Ranked(Tally):
    list: str


class Comparison(Struct):
    evaluations: Tally
    failures: Tally
    results: list[Tally]
    outcomes: list[Tally]


async def start_experiment(
    unit: Unit,
    store_id: str,
    decision_id: str,
    version_b: int | None,
    percent_b: int,
    who: str,
    revision: int | None,
    now: datetime,
) -> Experiment:
    """A is the version in use. B is another, or else the draft, which becomes a version."""
    decision = await catalog.lock_decision(unit, store_id, decision_id, revision)
    catalog.refuse_during_experiment(decision)
    if decision.version is None:
        raise Conflict("not_published", "Publish this decision first: that version is variant A.")
    if not 1 <= percent_b <= 99:
        raise Invalid("percent_b", "must be from 1 to 99")
    if version_b == decision.version or not (version_b or decision.draft_differs):
        raise Conflict("same_variants", "Variant B is the same as the version in use.")
    if version_b:
        await catalog.xml_of(unit, decision.id, version_b)
    (started,) = await unit.rows_after(
        """
        started AS (
            INSERT INTO experiment
                (id, store_id, decision_id, version_a, version_b, percent_b, started_by, started_at)
            VALUES
                (%(id)s, %(store_id)s, %(decision_id)s, %(a)s, %(b)s, %(percent)s, %(who)s, %(now)s)
            RETURNING {fields}
        )
        """,
        Experiment,
        "SELECT * FROM started",
        id=new_id("exp", now),
        store_id=store_id,
        decision_id=decision.id,
        a=decision.version,
        b=version_b or await catalog.add_version(unit, decision, who, now),
        percent=percent_b,
        who=who,
        now=now,
    )
    return started


async def find_experiment(unit: Unit, store_id: str, experiment_id: str) -> Experiment:
    found = await unit.row(
        Experiment,
        "SELECT {fields} FROM experiment WHERE id = %(id)s AND store_id = %(store_id)s",
        id=experiment_id,
        store_id=store_id,
    )
    if found is None:
        raise NotFound("experiment")
    return found


async def adopt(
    unit: Unit, store_id: str, experiment_id: str, variant: Variant, who: str, now: datetime
) -> Experiment:
    """Ends the experiment, with that variant's version in use for all."""
    experiment = await find_experiment(unit, store_id, experiment_id)
    await catalog.lock_decision(unit, store_id, experiment.decision_id)
    if not await unit.execute(
        """
        UPDATE experiment SET adopted = %(variant)s, adopted_by = %(who)s, adopted_at = %(now)s
        WHERE id = %(id)s AND adopted IS NULL
        """,
        id=experiment.id,
        variant=variant,
        who=who,
        now=now,
    ):
        raise Conflict("experiment_over", "A variant has already been adopted.")
    version = experiment.version_a if variant == "A" else experiment.version_b
    await catalog.use_version(unit, experiment.decision_id, version, now)
    return await find_experiment(unit, store_id, experiment_id)


async def compare(unit: Unit, experiment: Experiment) -> Comparison:
    ranked = await unit.rows_after(
        """
        counted AS (
            SELECT summary, outcome,
                   count(*) FILTER (WHERE variant = 'A') AS a,
                   count(*) FILTER (WHERE variant = 'B') AS b
            FROM evaluation WHERE experiment_id = %(id)s GROUP BY summary, outcome
        ), tally AS (
            SELECT list, value, sum(a) AS a, sum(b) AS b
            FROM counted, LATERAL (
                VALUES ('evaluations', 'All'),
                       ('failures', CASE WHEN summary IS NULL THEN 'Failed' END),
                       ('results', summary),
                       ('outcomes', outcome)
            ) AS lists (list, value)
            WHERE value IS NOT NULL
            GROUP BY list, value
        ), ranked AS (
            SELECT *, row_number() OVER (PARTITION BY list ORDER BY a + b DESC, value) AS place
            FROM tally
        )
        """,
        _Ranked,
        "SELECT * FROM ranked WHERE place <= %(shown)s ORDER BY place",
        id=experiment.id,
        shown=TALLIES_SHOWN,
    )
    lists = defaultdict(list)
    for each in ranked:
        lists[each.list].append(Tally(each.value, each.a, each.b))
    return Comparison(
        evaluations=(lists["evaluations"] or [Tally("All", 0, 0)])[0],
        failures=(lists["failures"] or [Tally("Failed", 0, 0)])[0],
        results=lists["results"],
        outcomes=lists["outcomes"],
    )
