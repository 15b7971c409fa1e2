"""The steps that work on the database alone. Each commits with the instance's move."""

from typing import Literal

from gateway.infra.db.unit import Unit
from gateway.infra.events.alerts import raise_alert
from gateway.payments.records import listed_addresses
from gateway.payments.records.order_names import order_of
from gateway.payments.rules.follow_up_rules import Resolution
from gateway.payments.rules.screening import Decide
from gateway.payments.service import Payments
from gateway.processes.decisions import evaluations, feel
from gateway.processes.decisions.feel.values import described
from gateway.processes.diagrams.element_settings import Unreadable
from gateway.processes.engine.variables import from_object
from gateway.processes.steps.job import Job


async def screen(unit: Unit, job: Job) -> feel.Value:
    entry = await listed_addresses.look_up(unit, job.version.store_id, job.text("address"))
    return {"listed": entry is not None, "reason": entry.reason if entry else None}


async def resolve_screening(payments: Payments, unit: Unit, job: Job) -> feel.Value:
    actor, clears = await job.borrow_authority(unit), job.text("verdict") == "clear"
    who, why = job.signature(actor), job.text("note")
    decision = Decide(job.text("id"), "clear" if clears else "refuse", who, why)
    payment = await payments.decide_screening(unit, job.version.store_id, decision, job.now)
    job.audit(unit, actor, f"Decided to {decision.verdict} {payment.reference_id}: {why}")
    return payment.screening and from_object(payment.screening)


async def decide(unit: Unit, job: Job) -> feel.Value:
    inputs, subject = job.arguments["inputs"], job.arguments.get("subject")
    if not isinstance(inputs, dict):
        raise Unreadable(f"inputs: must be a context, not {described(inputs)}")
    evaluation = await evaluations.evaluate(
        unit,
        job.version.store_id,
        job.text("table"),
        inputs,
        job.now,
        idempotency_key=job.key,
        split_key=job.instance.id if subject is None else feel.to_text(subject),
        instance_id=job.instance.id,
    )
    return evaluation.result


async def notify(unit: Unit, job: Job) -> None:
    message = " ".join(job.text("message").split()) or job.task.name
    await tell_team(unit, job, message, f"/instances/{job.instance.id}")


async def tell_team(unit: Unit, job: Job, message: str, link: str) -> None:
    store_id, livemode = job.version.store_id, job.version.livemode
    raise_alert(
        unit,
        store_id,
        livemode,
        "process_notice",
        message,
        job.now,
        link=link,
        order=await order_of(unit, store_id, job.instance.reference_id),
        instance_id=job.instance.id,
    )


async def resolve_follow_up(payments: Payments, unit: Unit, job: Job) -> feel.Value:
    actor, accepts = await job.borrow_authority(unit), job.text("resolution") == "accept"
    status: Literal["accepted", "closed"] = "accepted" if accepts else "closed"
    seen_amount = job.seen_amount(job.text("id"))
    resolution = Resolution(status, job.signature(actor), job.text("note"), seen_amount)
    resolved = await payments.resolve_follow_up(
        unit, job.version.store_id, job.text("id"), resolution, job.now
    )
    action = f"{status.capitalize()} a follow-up of {resolved.reference_id}: {resolution.why}"
    job.audit(unit, actor, action)
    return from_object(resolved)
