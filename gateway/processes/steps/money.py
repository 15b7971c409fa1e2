"""The steps that refund and pay out. They go through the same service as the API does."""

from dataclasses import dataclass

from msgspec import UNSET

from gateway.clearing.payouts.model import AWAITING_APPROVAL, Requester
from gateway.clearing.payouts.refund_terms import RefundOrder
from gateway.clearing.payouts.service import PayoutOrder, Payouts
from gateway.clearing.payouts.view import PayoutObject
from gateway.flows import flows
from gateway.flows.retry_policy import StepError
from gateway.infra.db.unit import Unit
from gateway.processes.decisions import feel
from gateway.processes.engine.variables import from_object
from gateway.processes.instances.family import who_has_shaped
from gateway.processes.instances.task_actions import APPROVE
from gateway.processes.setup.authority import Actor
from gateway.processes.steps.job import Job
from gateway.stores.stores import load_store


@dataclass(frozen=True)
class Money:
    payouts: Payouts

    async def create_payout(self, unit: Unit, job: Job) -> feel.Value:
        actor, store = await job.borrow_authority(unit), await load_store(unit, job.task.store_id)
        order = PayoutOrder(
            network=job.text("network"),
            asset=job.text("asset"),
            amount=feel.to_text(job.arguments["amount"]),
            address=job.text("address"),
            note=job.optional_text("note"),
        )
        requester = await _requester(unit, job, actor)
        payout = await self.payouts.pay_out(unit, store, order, requester, job.now)
        return _done(unit, job, actor, "Asked for the", payout)

    async def create_refund(self, unit: Unit, job: Job) -> feel.Value:
        actor, store = await job.borrow_authority(unit), await load_store(unit, job.task.store_id)
        # Left out, the amount is all that there is. An expression that gives null must not be.
        amount = feel.to_text(job.arguments["amount"]) if "amount" in job.arguments else UNSET
        follow_up_id = job.text("followUp") if "followUp" in job.arguments else None
        order = RefundOrder(
            reference_id=job.text("payment"),
            follow_up_id=follow_up_id,
            seen_amount=job.seen_amount(follow_up_id) if follow_up_id else None,
            amount=amount,
            address=job.optional_text("address"),
            note=job.optional_text("note"),
        )
        requester = await _requester(unit, job, actor)
        refund = await self.payouts.refund(unit, store, order, requester, job.now)
        # Viewers can read the variables, and whoever has this link can take the money.
        refund.claim_url = None
        return _done(unit, job, actor, "Asked for the", refund)

    async def approve(self, unit: Unit, job: Job) -> feel.Value:
        """Only as a person who signed for this very payout. No variable has a say in who."""
        signer = await unit.row(
            Actor,
            """
            SELECT assignee_id AS id, assignee AS name FROM process_task
            WHERE instance_id = %(instance_id)s AND signs = %(id)s
              AND status = 'completed' AND decision = %(approve)s
            ORDER BY ended_at DESC
            LIMIT 1
            """,
            instance_id=job.instance.id,
            id=job.text("id"),
            approve=APPROVE,
        )
        if signer is None:
            raise StepError("not_signed", "Nobody has signed for it in a task of this instance.")
        store_id = job.task.store_id
        approved = await self.payouts.approve(unit, store_id, job.text("id"), signer.id, job.now)
        return _done(unit, job, signer, "Approved the", approved)

    async def reject(self, unit: Unit, job: Job) -> feel.Value:
        actor, store_id, payout_id = (
            await job.borrow_authority(unit),
            job.task.store_id,
            job.text("id"),
        )
        await flows.lock(unit, [payout_id])
        # The service would also cancel one that a person has approved meanwhile.
        if (
            state := (await self.payouts.find(unit, store_id, payout_id)).state
        ) != AWAITING_APPROVAL:
            raise StepError(
                "not_awaiting_approval", f"It does not wait for approval: it is {state}."
            )
        rejected = await self.payouts.cancel(
            unit, store_id, payout_id, job.signature(actor), job.text("reason"), job.now
        )
        return _done(unit, job, actor, "Rejected the", rejected)


async def _requester(unit: Unit, job: Job, actor: Actor) -> Requester:
    """Everyone whose words could have shaped the order, so that none is its second person."""
    helpers = await who_has_shaped(unit, job.task.store_id, job.instance.root_id or job.instance.id)
    return Requester(job.signature(actor), (*(each.id for each in job.principals), *helpers))


def _done(unit: Unit, job: Job, actor: Actor, verb: str, payout: PayoutObject) -> feel.Value:
    job.audit(unit, actor, f"{verb} {payout.summary}")
    return from_object(payout)
