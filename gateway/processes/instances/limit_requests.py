"""A request for a higher daily payout limit. A step asks, and only an owner can grant it."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.clearing.payouts import hot_wallet
from gateway.clearing.payouts.hot_wallet import Limits
from gateway.clearing.payouts.model import lock_spending
from gateway.core.errors import Conflict, Forbidden
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.instances.tasks import Task
from gateway.processes.setup.authority import Actor
from gateway.processes.setup.teams import OWNERS, members_of_team
from gateway.stores import audit
from gateway.stores.stores import load_store

STEP = "raise_limit"
GRANT, DECLINE = "grant", "decline"


class LimitRequest(Struct):
    """In USD for any 24 hours."""

    asked: Decimal
    # The worker's own, when it asked. No limit in the database gets past it.
    ceiling: Decimal
    limits: Limits


async def limits_in_force(unit: Unit, store_id: str) -> Limits:
    if limits := await hot_wallet.limits_of(unit, store_id):
        return limits
    raise Conflict("no_hot_wallet", "The store has no hot wallet, and so no limit to raise.")


async def request_in(unit: Unit, task: Task) -> LimitRequest:
    arguments = feel.loads(task.arguments or "{}")
    limits = await limits_in_force(unit, task.store_id)
    return LimitRequest(arguments["dailyLimit"], arguments["ceiling"], limits)


async def settle(unit: Unit, task: Task, actor: Actor, now: datetime) -> dict[str, feel.Value]:
    """A grant never lowers a limit that has been raised further meanwhile."""
    # Whatever team the task has come to be with.
    if actor.id not in await members_of_team(unit, task.store_id, OWNERS):
        raise Forbidden("Only an owner decides on a payout limit.")
    await lock_spending(unit, task.store_id)
    request = await request_in(unit, task)
    limits = request.limits
    if task.decision == GRANT and request.asked > limits.daily_usd:
        limits, store = (
            replace(limits, daily_usd=request.asked),
            await load_store(unit, task.store_id),
        )
        await hot_wallet.change_limits(unit, store, limits, audit.Actor(actor.name), now)
    return {"daily_limit": limits.daily_usd, "ceiling": request.ceiling}
