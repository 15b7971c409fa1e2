"""The filtered lists of evaluations and experiments."""

from gateway.infra.db.listing import Listing
from gateway.infra.db.unit import Unit
from gateway.processes.decisions.evaluations import Evaluation, loaded
from gateway.processes.decisions.experiments import Experiment
from gateway.processes.decisions.tables import evaluation, experiment

_EVALUATIONS = Listing(Evaluation, evaluation)
_EXPERIMENTS = Listing(Experiment, experiment)


async def list_evaluations(
    unit: Unit,
    store_id: str,
    after: str | None,
    limit: int,
    decision_id: str | None = None,
    instance_id: str | None = None,
) -> list[Evaluation]:
    filters = {"decision_id": decision_id or None, "instance_id": instance_id or None}
    return list(map(loaded, await _EVALUATIONS.page(unit, store_id, after, limit, **filters)))


async def list_experiments(
    unit: Unit, store_id: str, after: str | None, limit: int, decision_id: str | None
) -> list[Experiment]:
    return await _EXPERIMENTS.page(unit, store_id, after, limit, decision_id=decision_id)
