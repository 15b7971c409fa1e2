"""How a payment stands with its provider, for the dashboard."""

from msgspec import Struct

from gateway.clearing.settlements.handover import flow_id_of
from gateway.flows import failures, flows
from gateway.infra.db.unit import Unit
from gateway.payments.providers.terms import terms_of_provider
from gateway.payments.rules.model import Payment
from gateway.stores.stores import Store


class Standing(Struct):
    name: str
    # The provider knows it by this.
    settlement_id: str
    # None until the payment is paid with money at the provider's deposit address.
    state: str | None = None
    note: str | None = None
    reference: str | None = None
    is_in_review: bool = False


async def standing_of(unit: Unit, store: Store, payment: Payment) -> Standing | None:
    if payment.provider_id is None:
        return None
    name, flow_id = (
        terms_of_provider(store.wallet(payment.provider_id)).name,
        flow_id_of(payment.id),
    )
    if (flow := (await flows.load(unit, [flow_id])).get(flow_id)) is None:
        return Standing(name, flow_id)
    is_in_review = bool(await failures.unresolved(unit, [flow_id]))
    return Standing(name, flow_id, flow.state, flow.note, flow.data.get("reference"), is_in_review)
